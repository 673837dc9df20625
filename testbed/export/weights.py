"""Weights for plain torch."""

import io
import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from testbed.captures.errors import DataError
from testbed.captures.files import write_json, write_whole
from testbed.run_files.redaction import Redactor


def export_weights(source: Path, target: Path, redactor: Redactor) -> dict[str, Any]:
    """Write the same tensors as .safetensors and as .pt, and their description as .json. Returns its summary."""
    import torch
    from safetensors.torch import save

    try:
        with safe_open(source, "pt") as file:
            description: dict[str, Any] = redactor.value(json.loads(file.metadata()["testbed"]))
            tensors, summary = file.get_tensors(), dict(description["summary"])
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise DataError(f"Cannot export the weights {source}: {error}. Restore the file, or remove it.") from error
    write_whole(target, save(tensors, {"testbed": json.dumps(description)}))
    write_json(target.with_suffix(".json"), description)
    # Only tensors, so that it opens with weights_only=True.
    torch.save(dict(tensors), state := io.BytesIO())
    write_whole(target.with_suffix(".pt"), state.getvalue())
    return summary
