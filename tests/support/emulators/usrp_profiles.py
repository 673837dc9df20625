"""How the streams of three USRP models differ. Their settings' ranges and rules are in usrp_models.hpp."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    nominal_tx_gain_db: float
    """The gain at which the link is as the simulator's settings say."""
    queue_samples: int
    """What still waits to go out when the last `send` returns."""
    stamp_delays: tuple[float, float]
    """By how many samples the first timestamp follows the commanded time, with one channel and with two."""
    first_stamp_delay: float
    """The same, of the first recording after opening."""
    opening_s: float
    """Assumed: only that it takes seconds is known."""


# A B210 and an N210 start the down-converter at the commanded time, and stamp its first output (new_rx_framer.v,
# vita_rx_control.v). The delays are from a simulation of that logic at 2 MS/s. An X310 is taken to have none.
# The queues last 16, 131 and 66 ms at that rate; the N210's is its SRAM of 1 MiB.
PROFILES = {
    "B210": Profile(50, 2**15, (4.2, 7.1), 40.0, opening_s=5),
    "N210": Profile(20, 2**18, (1.3, 1.3), 1.3, opening_s=2),
    "X310": Profile(20, 2**17, (0.0, 0.0), 0.0, opening_s=10),
}
# A B210's one-channel sibling, which has a single socket for 10 MHz or PPS.
PROFILES["B200mini"] = PROFILES["B210"]
