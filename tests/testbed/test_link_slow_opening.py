"""UHD holds the GIL while it opens a device, for longer than a peer may be silent."""

import pytest
from helpers import frames
from hosts import free_address, link_settings
from rigs import radio_config, receiver, transmitter

import testbed


@pytest.mark.long
def test_a_trainer_keeps_a_host_that_is_opening_its_device(start, new_usrp, capsys):
    """The trainer calls during the host's first opening, and holds the station through the second."""
    unit, address = new_usrp(slow=True), free_address()
    radio = radio_config(transmitter(unit), receiver(unit))
    host = start("host", ["serve"], radio | link_settings("host", ["trainer"], listen=address))
    with testbed.open_station(link_settings("trainer", ["host"], connect=address)) as station:
        assert station.measure(frames(count=1)).settings.discarded == {}
    assert unit.counts["rx streamer"] == 2
    assert "Lost the radio host" not in capsys.readouterr().err
    assert (host.log.count("holds the station"), "was lost" in host.log) == (1, False)


@pytest.mark.long
def test_a_remote_transmitter_keeps_a_trainer_that_is_opening_its_receiver(serve, new_usrp, capsys):
    tx, rx = new_usrp(), new_usrp(slow=True)
    host, link = serve(radio_config(transmitter(tx), receiver(tx)) | {"link.offer": "transmitter"})
    remote = {"backend": "remote", "address": link.pop("link.connect")}
    with testbed.open_station(link | radio_config(remote, receiver(rx))) as station:
        assert station.measure(frames(count=1)).settings.discarded == {}
    assert "Lost the radio host" not in capsys.readouterr().err
    assert "was lost" not in host.log


@pytest.mark.long
def test_a_short_patience_does_not_run_out_while_the_host_opens_its_device(serve, new_usrp):
    unit = new_usrp(slow=True)
    _, link = serve(radio_config(transmitter(unit), receiver(unit)))
    with testbed.open_station(link | {"link.patience_s": 3}) as station:
        assert station.info.transmit_channels == 1
