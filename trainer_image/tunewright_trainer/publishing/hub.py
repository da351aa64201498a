"""`publish.hub`: one commit on the main branch, and then its tag."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, is_offline_mode
from huggingface_hub.errors import RevisionNotFoundError

from tunewright_api.spec.publish import HubCommit, HubTarget
from tunewright_trainer.publishing.target import WEIGHTS, ConflictError, Origin, files_of
from tunewright_trainer.storage.location import Location

_OF_A_NEW_REPO = (".gitattributes", "README", "LICENSE")
_OF_A_MODEL = (*WEIGHTS, ".json", ".jinja", ".model", "merges.txt", "vocab.txt", "Modelfile")
"""What is left of these from an earlier model would be loaded with the new one."""


@dataclass(frozen=True)
class RepoTarget:
    """A model repository."""

    settings: HubTarget
    origin: Origin
    api: HfApi = field(default_factory=HfApi)

    @property
    def access(self) -> str:
        if is_offline_mode():
            return "HF_HUB_OFFLINE is set. Set it to 0: in pod.env on a cluster."
        return "Set HF_TOKEN to a token that may write there: in pod.env on a cluster."

    @property
    def name(self) -> str:
        return self.settings.repo

    def check(self) -> None:
        """Only creating a repository shows that a token may do so."""
        self.api.create_repo(self.name, private=self.settings.private, exist_ok=True)
        self.api.auth_check(self.name, write=True)
        own, repo = self._own_commit(), self.api.model_info(self.name)
        if self._tagged_commit() not in (None, own):
            raise ConflictError(
                f"Its tag {self.settings.tag} holds another model. Choose another publish.hub.tag."
            )
        if own is None and self.settings.private and not repo.private:
            raise ConflictError("It is public. Make it private, or set publish.hub.private: false.")
        names = (file.rfilename for file in repo.siblings or ())
        others = [name for name in names if not name.startswith(_OF_A_NEW_REPO)]
        if own is None and others and not self.settings.tag:
            raise ConflictError(
                f"It holds other files, such as {others[0]}. Choose another repo, or set "
                "publish.hub.tag to add this model as a new version."
            )

    def publish(self, export: Location) -> HubCommit:
        self.check()
        commit = self._own_commit() or self._commit(export)
        if self.settings.tag and self._tagged_commit() != commit:
            self.api.create_tag(self.name, tag=self.settings.tag, revision=commit)
        return HubCommit(repo=self.name, commit=commit)

    def _commit(self, export: Location) -> str:
        repo, files = self.api.model_info(self.name), files_of(export)
        there = (file.rfilename for file in repo.siblings or ())
        stale = [n for n in there if n.endswith(_OF_A_MODEL) and "/" not in n and n not in files]
        with ExitStack() as stack:
            added = [CommitOperationAdd(n, stack.enter_context((export / n).open())) for n in files]
            made = self.api.create_commit(
                self.name,
                [*map(CommitOperationDelete, stale), *added],
                commit_message=f"Add the model of {self.origin.name}",
                commit_description=self._trailer,
                parent_commit=repo.sha,
            )
        return made.oid

    @property
    def _trailer(self) -> str:
        return f"Tunewright-Run: {self.origin.key}"

    def _own_commit(self) -> str | None:
        commits = self.api.list_repo_commits(self.name)
        return next((each.commit_id for each in commits if self._trailer in each.message), None)

    def _tagged_commit(self) -> str | None:
        with suppress(RevisionNotFoundError):
            if self.settings.tag:
                return self.api.model_info(self.name, revision=self.settings.tag).sha
        return None


def move_tag(commit: HubCommit, tag: str) -> None:
    """The Hub cannot move one, so for a moment there is none."""
    api = HfApi()
    with suppress(RevisionNotFoundError):
        if api.model_info(commit.repo, revision=tag).sha == commit.commit:
            return
        api.model_info(commit.repo, revision=commit.commit)  # or the tag would be lost
        api.delete_tag(commit.repo, tag=tag)
    api.create_tag(commit.repo, tag=tag, revision=commit.commit)
