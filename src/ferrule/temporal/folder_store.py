"""A store for large payloads: a folder that every worker and client shares."""

import os
import re
import tempfile
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path

from temporalio import converter
from temporalio.api.common.v1 import Payload

from ferrule.errors import FerruleError
from ferrule.threads import in_thread


class FolderStore(converter.StorageDriver):
    """Keeps payloads as files that are named by their content, in a subfolder for each conversation."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().resolve()
        if not self._path.is_dir():  # a mount that is missing must not pass for an empty store
            raise FerruleError(f"the store {self._path} is not a folder")

    def name(self) -> str:
        """The name that references to its payloads carry."""
        return "ferrule.folder"

    async def store(
        self, context: converter.StorageDriverStoreContext, payloads: Sequence[Payload]
    ) -> list[converter.StorageDriverClaim]:
        """See `StorageDriver`."""
        workflow_id = context.target.id if context.target else None
        owner = sha256((workflow_id or "").encode()).hexdigest()
        keys = [await in_thread(partial(self._write, owner, payload)) for payload in payloads]
        return [converter.StorageDriverClaim({"key": key}) for key in keys]

    async def retrieve(
        self, context: converter.StorageDriverRetrieveContext, claims: Sequence[converter.StorageDriverClaim]
    ) -> list[Payload]:
        """See `StorageDriver`."""
        return [await in_thread(partial(self._read, claim.claim_data["key"])) for claim in claims]

    def _write(self, owner: str, payload: Payload) -> str:
        data = payload.SerializeToString(deterministic=True)
        key = f"{owner}/{sha256(data).hexdigest()}"
        path = self._path / key
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)
        return key

    def _read(self, key: str) -> Payload:
        if not re.fullmatch(r"[0-9a-f]{64}/[0-9a-f]{64}", key):
            raise FerruleError("a reference to the store is malformed")
        try:
            return Payload.FromString((self._path / key).read_bytes())
        except OSError as error:
            raise FerruleError(f"the store cannot give {key}: {error.strerror}") from None
