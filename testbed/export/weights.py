"""Weights for plain torch."""

import io
from pathlib import Path
from typing import Any

from testbed.captures.files import write_json, write_whole
from testbed.run_files.redaction import Redactor
from testbed.run_files.tensors import read_description, write_tensors


def export_weights(source: Path, target: Path, redactor: Redactor) -> dict[str, Any]:
    """Write the same tensors as .safetensors and as .pt, and their description as .json. Returns its summary."""
    import torch

    from testbed.run_files.weights import read_weights

    tensors, description = read_weights(source)
    description = redactor.value(description)
    write_tensors(target, tensors, description)
    write_json(target.with_suffix(".json"), read_description(target))
    # Only tensors, so that it opens with weights_only=True.
    torch.save(dict(tensors), state := io.BytesIO())
    write_whole(target.with_suffix(".pt"), state.getvalue())
    return dict(description["summary"])
