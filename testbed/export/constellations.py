"""A constellation in the forms that other tools take."""

from pathlib import Path

import numpy as np
from scipy.io import savemat

from testbed.captures.files import write_csv, write_whole
from testbed.captures.schema import Array
from testbed.radio.waveform.constellation import label_bits

_GNU_RADIO = '''"""A constellation for GNU Radio. A point's index is its label, first bit most significant.

In GNU Radio Companion, paste `points` and `symbol_map` into a Constellation Object of the type Variable
Constellation, with Rotational Symmetry 1, Dimensionality 1 and Normalization None.
"""

points = [{points}]
# Not empty, because the soft decoder looks each point's bits up in it.
symbol_map = {symbol_map}


def constellation():
    from gnuradio import digital

    # The points have power 1 already. GNU Radio's default would scale their mean magnitude to 1 instead.
    return digital.constellation_calcdist(points, symbol_map, 1, 1, digital.constellation.NO_NORMALIZATION).base()
'''


def write_constellation(points: Array, stem: Path) -> None:
    """Write [label] as `stem`.csv, `stem`.mat and `stem`_gnuradio.py."""
    values = points.astype(complex).tolist()
    bits = label_bits(points.size.bit_length() - 1).astype(np.uint8)
    rows = [
        {"label": label, "bits": "".join(map(str, bits[label])), "re": each.real, "im": each.imag}
        for label, each in enumerate(values)
    ]
    write_csv(stem.with_name(f"{stem.name}.csv"), rows)

    arrays = {"constellation": points.astype(complex), "labels": np.arange(float(points.size)), "bits": bits}
    savemat(stem.with_name(f"{stem.name}.mat"), arrays, oned_as="column")

    listed = ", ".join(f"{each.real:.9g}{each.imag:+.9g}j" for each in values)
    module = _GNU_RADIO.format(points=listed, symbol_map=list(range(points.size)))
    write_whole(stem.with_name(f"{stem.name.replace('-', '_')}_gnuradio.py"), module)
