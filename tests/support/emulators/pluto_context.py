"""The part of a Pluto's IIO context that the drivers use, with the values of a unit that has just booted.

test_pluto.py compares this table with a real unit's context, where that is at hand.
"""

import xml.etree.ElementTree as ET

PHY, DAC, ADC = "iio:device0", "iio:device2", "iio:device3"
DEVICE_NAMES = {PHY: "ad9361-phy", DAC: "cf-ad9361-dds-core-lpc", ADC: "cf-ad9361-lpc"}
SAMPLE_FORMATS = {DAC: "le:S16/16>>0", ADC: "le:S12/16>>0"}
MODEL = "Analog Devices PlutoSDR Rev.C (Z7010-AD9363A)"
FIRMWARES = ("v0.29", "v0.32")

_RATE = {"sampling_frequency": "30720000"}
_LO = {"frequency_available": "[325000000 1 3800000000]", "powerdown": "0"}
_RX_PATH = _RATE | {
    "gain_control_mode": "slow_attack",
    "gain_control_mode_available": "manual fast_attack slow_attack hybrid",
    "hardwaregain": "71.000000 dB",
    "hardwaregain_available": "[-3 1 71]",
    "rf_bandwidth": "18000000",
    "rf_bandwidth_available": "[200000 1 56000000]",
    "rf_port_select": "A_BALANCED",
    "rf_port_select_available": "A_BALANCED B_BALANCED C_BALANCED A_N A_P B_N B_P C_N C_P "
    "TX_MONITOR1 TX_MONITOR2 TX_MONITOR1_2",
}
_TX_PATH = _RATE | {
    "hardwaregain": "-10.000000 dB",
    "hardwaregain_available": "[-89.750000 0.250000 0.000000]",
    "rf_bandwidth": "18000000",
    "rf_bandwidth_available": "[200000 1 40000000]",
    "rf_port_select": "A",
    "rf_port_select_available": "A B",
}
_CHIP = {
    "calib_mode": "auto",
    "calib_mode_available": "auto manual manual_tx_quad tx_quad rf_dc_offs rssi_gain_step",
    "ensm_mode": "fdd",
    "filter_fir_config": "FIR Rx: 0,0 Tx: 0,0",
    "tx_path_rates": "BBPLL:983040002 DAC:122880000 T2:122880000 T1:61440000 TF:30720000 TXSAMP:30720000",
}


def boot_values(channels, firmware):
    """By the words with which iiod is asked: (device, ["DEBUG" or direction and channel], attribute)."""
    # Firmware v0.29 gives the range as attenuation, in thousandths of a dB.
    tx_path = _TX_PATH | ({"hardwaregain_available": "[0 250 89750]"} if firmware == "v0.29" else {})
    # Two channels share the chip's data port, which halves the highest rate.
    rates = {"sampling_frequency_available": f"[2083333 1 {61440000 // channels}]"}
    groups = {
        (PHY,): _CHIP,
        (PHY, "DEBUG"): {"loopback": "0"},
        (PHY, "INPUT", "out"): {"voltage_filter_fir_en": "0"},
        (PHY, "OUTPUT", "altvoltage0"): _LO | {"frequency": "2400000000"},
        (PHY, "OUTPUT", "altvoltage1"): _LO | {"frequency": "2450000000"},
        (DAC, "DEBUG"): {"direct_reg_access": "0x90162"},
        (ADC, "DEBUG"): {"direct_reg_access": "0x0"},
    }
    for index in range(channels):
        groups[PHY, "INPUT", f"voltage{index}"] = _RX_PATH | rates
        groups[PHY, "OUTPUT", f"voltage{index}"] = tx_path | rates
    for index in range(2 * channels):
        groups[DAC, "OUTPUT", f"voltage{index}"] = groups[ADC, "INPUT", f"voltage{index}"] = _RATE
    for index in range(4 * channels):
        groups[DAC, "OUTPUT", f"altvoltage{index}"] = {"raw": "1", "scale": "0.000000"}
    return {(*place, name): value for place, attributes in groups.items() for name, value in attributes.items()}


def context_xml(keys, firmware):
    """What iiod answers to PRINT."""
    context = ET.Element("context", name="network")
    for name, value in {"hw_model": MODEL, "fw_version": firmware, "hw_serial": "104473b04a06"}.items():
        ET.SubElement(context, "context-attribute", name=name, value=value)
    parents = {(id_,): ET.SubElement(context, "device", id=id_, name=name) for id_, name in DEVICE_NAMES.items()}
    for *place, name in keys:
        device, place = parents[place[0],], tuple(place)
        if len(place) == 3 and place not in parents:
            parents[place] = ET.SubElement(device, "channel", id=place[2], type=place[1].lower())
            if place[0] in SAMPLE_FORMATS and place[2].startswith("voltage"):
                ET.SubElement(parents[place], "scan-element", index=place[2][-1], format=SAMPLE_FORMATS[place[0]])
        ET.SubElement(parents.get(place, device), "debug-attribute" if "DEBUG" in place else "attribute", name=name)
    # libiio validates what it is sent, so each element is declared.
    optional = ["id", "name", "type", "value", "index", "format"]
    declarations = "".join(
        f"<!ELEMENT {tag} ANY><!ATTLIST {tag} {' '.join(f'{each} CDATA #IMPLIED' for each in optional)}>"
        for tag in sorted({element.tag for element in context.iter()})
    )
    return f'<?xml version="1.0"?><!DOCTYPE context [{declarations}]>{ET.tostring(context, "unicode")}'.encode()
