"""GPTQ (Frantar et al., 2022): each column's rounding error is made up for by the later columns."""

from collections.abc import Callable

import torch

_DAMPING, _COLUMNS_AT_ONCE = 0.01, 128


def gptq(
    weight: torch.Tensor,
    scales: torch.Tensor,
    hessian: torch.Tensor,
    nearest: Callable[[torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """The weight on the grid of its `scales`, of which each row has one for each of its groups.

    `hessian` is the sum of the outer products of the layer's inputs. The columns with the largest
    inputs go first. The scales are fixed beforehand, so a server need not know that order.
    """
    order = hessian.diagonal().argsort(descending=True, stable=True)
    groups = (order // (weight.shape[1] // scales.shape[1])).tolist()
    columns, scales = weight.T[order].contiguous(), scales.T.contiguous()
    factor = _inverse_factor(hessian, order)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(columns))
        errors = torch.empty_like(columns[start:end])
        for at in range(start, end):
            column = columns[at] - factor[start:at, at] @ errors[: at - start]
            columns[at] = nearest(column / scales[groups[at]]) * scales[groups[at]]
            errors[at - start] = (column - columns[at]) / factor[at, at]
        columns[end:].addmm_(factor[start:end, end:].T, errors, alpha=-1)
    return columns[order.argsort()].T.contiguous()


def _inverse_factor(hessian: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    """The upper Cholesky factor of its inverse. With no usable inputs, the identity: no column then
    makes up for another."""
    backwards = order.flip(0)  # which spares an inverse and a second factorization
    damped = hessian[backwards[:, None], backwards]
    damped.diagonal().add_(_DAMPING * damped.diagonal().mean())
    lower, failed = torch.linalg.cholesky_ex(damped)
    del damped
    identity = torch.eye(len(lower), device=lower.device)
    if failed or not lower.isfinite().all():
        return identity
    return torch.as_tensor(torch.linalg.solve_triangular(lower, identity, upper=False)).flip(0, 1)
