"""Learn radio links over the air. Names load on first use, so that importing this costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from testbed.captures.capture import Capture
    from testbed.captures.errors import ConfigError, DataError, RadioError, TestbedError, TrainingError
    from testbed.captures.recordings.constellations import read_constellation
    from testbed.captures.recordings.reader import read_recording
    from testbed.captures.request import CodedFrames, CodeFormat, FrameFormat, RawWaveform, Sounding
    from testbed.captures.storage import read_capture, write_capture
    from testbed.commands.dispatch import run
    from testbed.config.loading import load_config
    from testbed.experiments.fitting.fit import fit_recordings
    from testbed.experiments.training.dataset import dataset
    from testbed.experiments.training.receiving import Receiver, load_setup
    from testbed.export.data_set import export_run
    from testbed.link.stations import open_station
    from testbed.models.autoencoder.setups import register_channel_model, register_setup
    from testbed.models.channels.fitting import fit_channel_model
    from testbed.models.decoding.counting import LdpcCode
    from testbed.models.onebit.estimators import estimate_channel, register_estimator
    from testbed.models.transceiver.own_waveform import OwnWaveform
    from testbed.models.uplink.receivers import register_detector
    from testbed.radio.waveform.constellation import normalise, qam
    from testbed.radio.waveform.detection import find_frames
    from testbed.radio.waveform.grid import Grid
    from testbed.run_files.weights import load_channel_model

_EXPORTS = {
    "captures.capture": ["Capture"],
    "captures.errors": ["ConfigError", "DataError", "RadioError", "TestbedError", "TrainingError"],
    "captures.recordings.constellations": ["read_constellation"],
    "captures.recordings.reader": ["read_recording"],
    "captures.request": ["CodedFrames", "CodeFormat", "FrameFormat", "RawWaveform", "Sounding"],
    "captures.storage": ["read_capture", "write_capture"],
    "config.loading": ["load_config"],
    "experiments.fitting.fit": ["fit_recordings"],
    "commands.dispatch": ["run"],
    "export.data_set": ["export_run"],
    "models.autoencoder.setups": ["register_channel_model", "register_setup"],
    "models.channels.fitting": ["fit_channel_model"],
    "models.decoding.counting": ["LdpcCode"],
    "models.transceiver.own_waveform": ["OwnWaveform"],
    "models.onebit.estimators": ["estimate_channel", "register_estimator"],
    "models.uplink.receivers": ["register_detector"],
    "radio.waveform.constellation": ["normalise", "qam"],
    "radio.waveform.detection": ["find_frames"],
    "experiments.training.receiving": ["Receiver", "load_setup"],
    "experiments.training.dataset": ["dataset"],
    "radio.waveform.grid": ["Grid"],
    "link.stations": ["open_station"],
    "run_files.weights": ["load_channel_model"],
}

__all__ = [
    "Capture", "CodeFormat", "CodedFrames", "ConfigError", "DataError", "FrameFormat", "Grid", "LdpcCode",
    "OwnWaveform", "RadioError", "RawWaveform", "Receiver", "Sounding", "TestbedError", "TrainingError", "dataset",
    "estimate_channel", "export_run", "find_frames", "fit_channel_model", "fit_recordings", "load_channel_model",
    "load_config", "load_setup", "normalise", "open_station", "qam", "read_capture", "read_constellation",
    "read_recording", "register_channel_model", "register_detector", "register_estimator", "register_setup", "run",
    "write_capture",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"testbed.{module}"), name)
    raise AttributeError(f"module 'testbed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
