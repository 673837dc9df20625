"""The picture of a recording."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from testbed.captures.recordings.recording import Recording
from testbed.inspection.survey import Survey
from testbed.radio.waveform.detection import Frame
from testbed.report.drawing import COLOURS, save

_RANGE_DB = 100


def _unit(value: float, units: dict[str, float]) -> tuple[str, float]:
    """The largest in which the value is 2 or more."""
    return next(((name, size) for name, size in units.items() if value >= 2 * size), list(units.items())[-1])


def draw(path: Path, recording: Recording, survey: Survey, frames: list[Frame], coverage: str) -> None:
    """The level against time, the spectrogram and the mean spectrum."""
    rate_hz, (channels, length) = recording.sample_rate_hz, recording.stored.shape
    per_sample, band, time_label, frequency_label = 1.0, 1.0, "Sample", "Frequency, cycles a sample"
    if rate_hz:
        time_unit, seconds = _unit(length / rate_hz, {"s": 1, "ms": 1e-3, "\N{MICRO SIGN}s": 1e-6})
        frequency_unit, hertz = _unit(rate_hz, {"MHz": 1e6, "kHz": 1e3, "Hz": 1})
        per_sample, band = 1 / rate_hz / seconds, rate_hz / hertz
        time_label, frequency_label = f"Time, {time_unit}", f"Frequency, {frequency_unit}"
    if recording.center_frequency_hz:
        frequency_label += f" from {recording.center_frequency_hz / 1e6:.9g} MHz"

    columns, bins = survey.spectrogram.shape
    floor = max(survey.spectrogram.max() * 10 ** (-_RANGE_DB / 10), 1e-300)
    image, spectrum = (
        10 * np.log10(np.maximum(each, floor)) for each in (survey.spectrogram, survey.spectrogram.mean(axis=0))
    )
    # A Hann window's bins overlap, so their powers add up to 1.5 times the signal's.
    level = 10 * np.log10(np.maximum(survey.spectrogram.sum(axis=1) / 1.5, floor))
    frequencies = np.fft.fftshift(np.fft.fftfreq(bins)) * band
    edges = frequencies[0] - band / bins / 2, frequencies[-1] + band / bins / 2

    figure = Figure((11, 6.5), layout="constrained")
    grid = figure.add_gridspec(2, 2, width_ratios=(6, 1), height_ratios=(1, 4))
    main = figure.add_subplot(grid[1, 0], xlabel=time_label, ylabel=frequency_label)
    above = figure.add_subplot(grid[0, 0], sharex=main, ylabel="Level, dBFS")
    beside = figure.add_subplot(grid[1, 1], sharey=main, xlabel="Mean, dBFS")
    extent = (0, length * per_sample, *edges)
    picture = main.imshow(image.T, origin="lower", aspect="auto", extent=extent, vmin=np.percentile(image, 5))
    figure.colorbar(picture, ax=beside, label=f"Power in each of {bins} bins, dBFS")
    above.plot((np.arange(columns) + 0.5) / columns * extent[1], level, linewidth=0.8)
    if frames:
        starts = np.array([frame.start for frame in frames[:: 1 + len(frames) // 5000]]) * per_sample
        above.plot(starts, np.full(starts.size, level.max() + 3), "v", color=COLOURS[4], markersize=4)
    beside.plot(spectrum, frequencies, linewidth=0.8)
    above.tick_params(labelbottom=False)
    beside.tick_params(labelleft=False)
    for panel in (above, beside):
        panel.grid(alpha=0.3)
    remarks = [coverage, *[f"mean of {channels} channels"] * (channels > 1), *["triangles mark frames"] * bool(frames)]
    name = recording.path.name.encode("ascii", "replace").decode()
    above.set_title(f"{name}\n{'; '.join(remarks)}", fontsize=10, parse_math=False)
    save(figure, path)
