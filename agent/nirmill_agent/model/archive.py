"""The copies of every model that a station has used, named by their SHA-256."""

import hashlib
from pathlib import Path

from nirmill_agent.files import replacing
from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.runtime import read_model_file


class ModelFiles:
    def __init__(self, data_dir: Path) -> None:
        self.folder = data_dir / "models"

    def keep(self, content: bytes) -> None:
        path = self.folder / f"{sha256(content)}.onnx"
        if not path.exists() or path.read_bytes() != content:
            self.folder.mkdir(exist_ok=True)
            with replacing(path) as scratch:
                scratch.write_bytes(content)

    def load(self, digest: str) -> Model:
        """Load the model whose SHA-256 starts with ``digest``, as a model's id does."""
        for path in self.folder.glob("*.onnx"):
            if path.stem.startswith(digest):
                content = read_model_file(path)
                if sha256(content).startswith(digest):
                    return Model(content, f"model {digest[:8]}")
        raise ModelError(
            "not_in_archive",
            "{folder}: holds no intact copy of model {digest}",
            folder=self.folder,
            digest=digest[:8],
        )


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
