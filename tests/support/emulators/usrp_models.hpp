// The settings of four USRP models. Sources are files under host/lib/usrp of EttusResearch/uhd.
#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <uhd/types/ranges.hpp>
#include <vector>

using names = std::vector<std::string>;

struct front_end {
    uhd::range_t frequency, rx_gain, tx_gain, bandwidth;
    names rx_antennas, tx_antennas;  // The first is the default.
};

struct model {
    std::string name, subdevices;
    double tick_rate;
    front_end front;
    names clock_sources, time_sources;  // The first is the default.
    bool is_b2xx() const { return name[0] == 'B'; }
};

// common/ad936x_manager.cpp and b200/b200_impl.cpp
const front_end ad9361{{50e6, 6e9, 1}, {0, 76, 1}, {0, 89.75, 0.25}, {200e3, 56e6}, {"RX2", "TX/RX"}, {"TX/RX"}};

// dboard/db_sbx_common.cpp and .hpp: an SBX's filter is fixed, at 40 MHz, and an SBX-120's at 120 MHz.
inline front_end sbx(double bandwidth) {
    return {{400e6, 4.4e9, 1}, {0, 31.5, 0.5}, {0, 31.5, 0.5}, {bandwidth, bandwidth}, {"RX2", "TX/RX", "CAL"}, {"TX/RX", "CAL"}};
}

const std::map<std::string, model> models{
    // b200/b200_impl.cpp, without a GPSDO
    {"B210", {"B210", "A:A A:B", 16e6, ad9361, {"internal", "external"}, {"internal", "none", "external"}}},
    {"B200mini", {"B200mini", "A:A", 16e6, ad9361, {"internal", "external"}, {"internal", "none", "external"}}},
    // usrp2/usrp2_impl.cpp and cores/time64_core_200.cpp: no time source is called "internal".
    {"N210", {"N210r4", "A:0", 100e6, sbx(40e6), {"internal", "external", "mimo"}, {"none", "external", "_external_", "mimo"}}},
    // x300/x300_mb_controller.cpp
    {"X310", {"X310", "A:0 B:0", 200e6, sbx(120e6), {"internal", "external", "gpsdo"}, {"internal", "external", "gpsdo"}}},
};

// cores/rx_dsp_core_200.cpp: beyond 128, the decimation needs the half-band filters. Assumed for the other models.
inline double nearest_rate(double tick_rate, double rate) {
    long decimation = std::clamp(std::lround(tick_rate / rate), 1L, 512L);
    return tick_rate / (decimation & (decimation > 256 ? ~3L : decimation > 128 ? ~1L : ~0L));
}

// get_auto_tick_rate in common/ad936x_manager.cpp: the rate times the largest power of two that fits, unless that is 2.
inline double automatic_tick_rate(double rate, size_t channels) {
    const double multiplier = std::exp2(std::floor(std::log2(61.44e6 / channels / rate)));
    return rate * (multiplier == 2 ? 1 : multiplier);
}
