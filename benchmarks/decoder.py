"""What the 8-bit decoder and the demapper's table cost in errors: `python benchmarks/decoder.py [loss|floor|table]`."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from workloads import CODE, bpsk_llrs, noisy_words

import testbed
from testbed.models.crossing import crossing
from testbed.models.decoding.idd import decode_grid
from testbed.models.decoding.settings import DecoderSettings
from testbed.models.transceiver.chain import exact_transceiver
from testbed.run_files.weights import load_autoencoder

BATCH = 5000


def bpsk_errors(code, ebn0_db, words, scale=1.0, **options):
    batches = (bpsk_llrs(BATCH, ebn0_db, code, seed) for seed in range(words // BATCH))
    return sum(int((code.decode(scale * llrs, **options) != bits).any(axis=1).sum()) for bits, llrs in batches)


def symbol_errors(transceiver, snr_db, words, decoder="8-bit"):
    points, settings, errors = transceiver.modulator.constellation, DecoderSettings(decoder=decoder), 0
    for seed in range(words // BATCH):
        bits, grid, places = noisy_words(points, snr_db, BATCH, seed)
        decoded = decode_grid(transceiver.receiver, grid, places, settings)[0].reshape(len(bits), -1)
        errors += int((decoded[:BATCH, : CODE.k] != bits[:BATCH]).any(axis=1).sum())
    return errors


def required_db(errors_at, around_db, words=20_000):
    """At a block error rate of 0.01. Every call sees the same noise."""
    snrs = around_db + np.array([-0.12, 0.12])
    return crossing(snrs, np.array([errors_at(snr, words) for snr in snrs]), np.full(2, words))


def loss():
    for n, rate, ebn0_db in ((648, "1/2", 1.85), (1296, "1/2", 1.55), (1296, "5/6", 3.6), (1944, "3/4", 2.65)):
        code = testbed.LdpcCode(n, rate)
        fast, exact = (
            required_db(partial(bpsk_errors, code, decoder=each), ebn0_db) for each in ("8-bit", "sum-product")
        )
        print(f"| BPSK, n = {n}, rate {rate} | {exact:.3f} | {fast - exact:+.3f} |", flush=True)


def floor():
    print("BPSK at 2.5 dB:", bpsk_errors(CODE, 2.5, 1_000_000), "block errors in a million", flush=True)
    for scale in (0.01, 3, 100):
        print(f"BPSK at 3 dB, LLRs times {scale}:", bpsk_errors(CODE, 3.0, 300_000, scale), "in 300,000", flush=True)
    for bits, snr_db in ((4, 8.0), (8, 17.5), (4, 30), (8, 30)):
        errors = symbol_errors(exact_transceiver(testbed.qam(bits)), snr_db, 300_000)
        print(f"{2**bits}-QAM at {snr_db} dB:", errors, "in 300,000", flush=True)


def table():
    """A receiver trained in the office, on Gaussian noise: the network, then the table, then 8 bits as well."""
    for bits, snr_db in ((4, 6.58), (6, 10.73), (8, 14.4)):
        with tempfile.TemporaryDirectory() as out:
            testbed.run("train", {"training.setup": "twin", "autoencoder.bits_per_symbol": bits}, out=out)
            model = load_autoencoder(Path(out, "weights/twin.safetensors"))[0]
        network, tabled, both = (
            required_db(partial(symbol_errors, model.transceiver(demapper), decoder=decoder), snr_db)
            for demapper, decoder in (("sum-product", "sum-product"), ("8-bit", "sum-product"), ("8-bit", "8-bit"))
        )
        print(f"| {2**bits} points | {network:.3f} | {tabled - network:+.3f} | {both - network:+.3f} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["loss", "floor", "table"]:
        globals()[name]()
