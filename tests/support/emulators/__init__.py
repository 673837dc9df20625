"""Stand-ins for radios, behind the vendors' real libraries, with the simulator as their air."""
