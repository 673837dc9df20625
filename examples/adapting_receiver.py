"""Keep a trained receiver learning from the blocks that it decodes, with no known payload."""

import testbed

settings = {"training.setup": "nn-rx", "training.tuning_captures": 2, "sim.snr_db": 8.5}
folder = testbed.run("train", settings)["folder"]
receiver = testbed.Receiver(f"{folder}/weights/nn-rx.safetensors", adapt=True)

with testbed.open_station(settings) as station:
    for seed in range(3):
        decoded = receiver.decode(station.measure(testbed.CodedFrames(constellation=receiver.constellation, seed=seed)))
        print(f"{decoded.valid.sum()} of {decoded.valid.size} blocks pass their parity checks")
receiver.save("adapted.safetensors")
