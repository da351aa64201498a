"""How far a fast path may be from the plain one. `benchmarks/tolerance.py` derives the limits."""

import traceback

import torch

TOLERANCE = {
    "fp32": {"loss": 1e-4, "gradient": 1e-2, "logits": 1e-2},
    "fp16": {"logits": 0.1},
    "bf16": {"loss": 0.02, "gradient": 0.2, "logits": 0.1},
}


def relative_error(found: list[torch.Tensor], wanted: list[torch.Tensor]) -> float:
    """The norm of the difference over that of `wanted`, with no copy of all parts at once."""
    pairs = zip(found, wanted, strict=True)
    norms = torch.stack([torch.stack([(a - b).norm(), b.norm()]) for a, b in pairs])
    difference, size = norms.double().norm(dim=0)
    return float(difference / size) if difference else 0.0


def parity_problem(errors: dict[str, float], precision: str) -> str | None:
    for name, error in errors.items():
        if not error <= (limit := TOLERANCE[precision][name]):  # also if it is not a number
            return (
                f"against the plain path, its {name} differed by {error:.2%}, "
                f"and rounding explains {limit:.2%}."
            )
    return None


def summarize_error(error: Exception) -> str:
    """The first line, and the cause's. The compiler's errors run to pages."""
    causes = filter(None, (error, error.__cause__ or error.__context__))
    lines = (traceback.format_exception_only(each)[0].splitlines()[0] for each in causes)
    return " After ".join(lines)
