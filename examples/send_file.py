"""Learn a link, and send a file over it: `python examples/send_file.py FILE`."""

import sys
from pathlib import Path

import testbed

config = {"sim.snr_db": 10, "training.setup": "twin", "channel_model.captures": 1, "training.offline_steps": 200}
folder = testbed.run("train", config)["folder"]
link = testbed.load_setup(f"{folder}/weights/twin.safetensors")

data = Path(sys.argv[1]).read_bytes()
with testbed.open_station(config) as station:
    decoded = link.decode(station.measure(link.request(data=data)))

if decoded.data is None:
    sys.exit(f"Only {decoded.valid.sum()} blocks arrived whole. Improve the link, or send the file again.")
Path("received.bin").write_bytes(decoded.data)
print(f"{len(decoded.data)} bytes arrived in {len(decoded.indices)} frames, and are in received.bin.")
