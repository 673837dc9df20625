"""From the counts at each SNR to curves, required SNRs and paired gains."""

from typing import Any

import numpy as np

from testbed.config.schema import Config
from testbed.experiments.comparison.error_counting import Point, Tally
from testbed.models import statistics


def summarise(points: list[Point], config: Config) -> dict[str, dict[str, Any]]:
    """Each setup's curve, its required SNR, and its gain over each other setup."""
    points = sorted(points, key=lambda point: point.snr_db)
    # One set of weights for each point, so that every setup is resampled on the same captures.
    rng = np.random.default_rng(config.seed)
    weights = [
        statistics.resampling_weights(max(len(each.blocks.groups) for each in point.tallies.values()), rng)
        for point in points
    ]

    curves, required, resampled = {}, {}, {}
    for name in config.compare.setups:
        own = [
            (point.snr_db, point.tallies[name], drawn)
            for point, drawn in zip(points, weights, strict=True)
            if name in point.tallies
        ]
        curves[name] = rows = [_row(snr_db, tally) for snr_db, tally, _ in own]
        snrs, errors, blocks = (np.array([row[key] for row in rows]) for key in ("snr_db", "block_errors", "blocks"))
        required[name] = statistics.crossing(snrs, errors, blocks)
        redrawn = np.stack([tally.blocks.resampled(drawn) for _, tally, drawn in own], axis=1)
        resampled[name] = np.array([statistics.crossing(snrs, each, blocks) for each in redrawn])

    crossed = [name for name in curves if not np.isnan(required[name])]
    return {
        name: {
            "curve": curves[name],
            "required_snr_db": required[name] if name in crossed else None,
            "required_snr_interval_db": statistics.percentile_interval(resampled[name]) if name in crossed else None,
            "gain_over": {
                other: {
                    "db": required[other] - required[name],
                    "interval_db": statistics.percentile_interval(resampled[other] - resampled[name]),
                }
                for other in crossed
                if name in crossed and other != name
            },
        }
        for name in curves
    }


def _row(snr_db: float, tally: Tally) -> dict[str, Any]:
    row: dict[str, Any] = {"snr_db": snr_db, "blocks": tally.blocks.trials, "lost_frames": tally.lost_frames}
    for unit, count in (("block", tally.blocks), ("bit", tally.bits)):
        (low, high), rate = count.interval(tally.blocks.trials), f"{unit}_error_rate"
        row |= {f"{unit}_errors": count.errors, rate: count.rate, f"{rate}_low": low, f"{rate}_high": high}
    return row
