// A UHD device type, "emulated", that puts the real MultiUSRP and its Python bindings under test.
// It holds the property tree and rounds settings as a B210 does. Samples and faults come from usrp.py,
// over loopback. Setters only notify that server and never wait, since they hold Python's lock.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <sstream>
#include <uhd/device.hpp>
#include <uhd/exception.hpp>
#include <uhd/property_tree.hpp>
#include <uhd/types/ranges.hpp>
#include <uhd/types/sensors.hpp>
#include <uhd/usrp/subdev_spec.hpp>

namespace {
using namespace uhd;
using std::string;
using names = std::vector<string>;
using usrp::subdev_spec_t;

double world_time() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class connection {
public:
    explicit connection(int port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
        sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
        int on = 1;
        setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        if (connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address)) throw io_error("no such device");
    }
    ~connection() { close(socket_); }
    void write(const void* data, size_t size) {
        for (ssize_t done; size; size -= done, data = static_cast<const char*>(data) + done)
            if ((done = send(socket_, data, size, MSG_NOSIGNAL)) < 0) done = interrupted();
    }
    void read(void* data, size_t size) {
        for (ssize_t done; size; size -= done, data = static_cast<char*>(data) + done) {
            errno = 0;
            if ((done = recv(socket_, data, size, 0)) <= 0) done = interrupted();
        }
    }
    template <typename... Words> void say(const Words&... words) {
        std::ostringstream line;
        line.precision(17);
        ((line << words << ' '), ...) << '\n';
        write(line.str().data(), line.str().size());
    }
    double number() {
        double value;
        read(&value, sizeof value);
        return value;
    }

private:
    static ssize_t interrupted() { return errno == EINTR ? 0 : throw io_error("usb transfer failed"); }
    int socket_;
};

struct unit {
    explicit unit(const device_addr_t& args) : port(args.cast<int>("port", 0)), control(port) {}
    template <typename... Words> void notify(const Words&... words) {
        control.say(words...);
        ++notices;
    }
    // Device time is world time plus an offset, which differs between devices until they share a PPS edge.
    double offset() { return world_time() >= next_edge ? next_offset : old_offset; }
    const int port;
    connection control;
    std::atomic<long> notices{0};
    double old_offset = 1e-4 * port - world_time(), next_offset = 0, next_edge = INFINITY;
};

struct stream {
    stream(std::shared_ptr<unit> owner, const stream_args_t& args, const char* side)
        : owner(owner), data(owner->port), channels(args.channels.size()) {
        string list;
        for (auto channel : args.channels) list += std::to_string(channel);
        owner->notify("streamer", side, list);
    }
    std::shared_ptr<unit> owner;
    connection data;
    size_t channels;
};

struct receiver : rx_streamer, stream {
    using stream::stream;
    size_t get_num_channels() const override { return channels; }
    size_t get_max_num_samps() const override { return 2040; }
    void issue_stream_cmd(const stream_cmd_t& command) override {
        double start = command.stream_now ? world_time() : command.time_spec.get_real_secs() - owner->offset();
        owner->notify("command", char(command.stream_mode), command.num_samps, command.stream_now, start);
    }
    size_t recv(const buffs_type& buffers, size_t room, rx_metadata_t& metadata, double, bool) override {
        data.say("recv", owner->notices, room);
        size_t count = data.number();
        metadata.reset();
        metadata.error_code = rx_metadata_t::error_code_t(data.number());
        metadata.has_time_spec = true;
        metadata.time_spec = data.number() + owner->offset();
        for (size_t channel = 0; channel < channels; ++channel) data.read(buffers[channel], 8 * count);
        return count;
    }
};

struct transmitter : tx_streamer, stream {
    using stream::stream;
    size_t get_num_channels() const override { return channels; }
    size_t get_max_num_samps() const override { return 2040; }
    size_t send(const buffs_type& buffers, size_t offered, const tx_metadata_t& metadata, double) override {
        double start = metadata.has_time_spec ? metadata.time_spec.get_real_secs() - owner->offset() : world_time();
        data.say("send", owner->notices, offered, metadata.has_time_spec, metadata.end_of_burst, start);
        size_t count = data.number();
        for (size_t channel = 0; channel < channels; ++channel) data.write(buffers[channel], 8 * count);
        return count;
    }
    bool recv_async_msg(async_metadata_t& metadata, double) override {
        events.say("event", owner->notices);
        metadata.event_code = async_metadata_t::event_code_t(events.number());
        return metadata.event_code != 0;
    }
    connection events{owner->port};
};

class emulated_usrp : public device {
public:
    explicit emulated_usrp(const device_addr_t& args) : unit_(std::make_shared<unit>(args)) {
        _type = USRP;
        _tree = property_tree::make();
        const fs_path board = "/mboards/0";
        auto state = unit_;
        const bool has_pps = !args.has_key("no_pps");
        state->notify("open");
        _tree->create<string>("/name").set("emulated");
        _tree->create<string>(board / "name").set("B210");
        _tree->create<double>(board / "tick_rate").set(32e6);
        _tree->create<time_spec_t>(board / "time/now").set_publisher([=] { return time_spec_t(world_time() + state->offset()); });
        _tree->create<time_spec_t>(board / "time/pps")
            .set_publisher([=] { return time_spec_t(has_pps ? std::floor(world_time()) + state->offset() : 0); })
            .add_coerced_subscriber([=](const time_spec_t& time) {
                state->old_offset = state->offset();
                state->next_edge = std::ceil(world_time());
                state->next_offset = time.get_real_secs() - state->next_edge;
            });
        choice(board / "clock_source", {"internal", "external"}, "clock_source");
        choice(board / "time_source", {"internal", "external"}, "time_source");
        sensor(board / "sensors/ref_locked", !args.has_key("no_reference"));
        for (string side : {"rx", "tx"}) {
            _tree->create<int>(board / (side + "_codecs/A/gains"));
            _tree->create<std::vector<size_t>>(board / (side + "_chan_dsp_mapping")).set({0, 1});
            _tree->create<subdev_spec_t>(board / (side + "_subdev_spec"))
                .set_coercer([](const subdev_spec_t& spec) { return spec.at(0).db_name == "A" ? spec : throw value_error("no such slot"); })
                .set(subdev_spec_t("A:A A:B"));
            for (int index : {0, 1}) {
                const string tag = side + " " + std::to_string(index) + " ";
                const fs_path dsp = board / (side + "_dsps") / index;
                const fs_path front = board / "dboards/A" / (side + "_frontends") / (index ? "B" : "A");
                _tree->create<meta_range_t>(dsp / "rate/range").set(meta_range_t(62.5e3, 32e6));
                _tree->create<double>(dsp / "rate/value")
                    .set_coercer([](double rate) { return 32e6 / std::clamp(std::round(32e6 / rate), 1.0, 512.0); })
                    .add_coerced_subscriber([=](double rate) { state->notify("set", tag + "rate", rate); })
                    .set(1e6);
                number(dsp / "freq", {-16e6, 16e6, 0}, 0, tag + "shift");
                number(front / "freq", {70e6, 6e9, 1}, 1e9, tag + "lo");
                number(front / "gains/PGA", side == "rx" ? range_t(0, 76, 1) : range_t(0, 89.75, 0.25), 0, tag + "gain");
                number(front / "bandwidth", {200e3, 56e6, 0}, 56e6, tag + "bandwidth");
                choice(front / "antenna", side == "rx" ? names{"RX2", "TX/RX"} : names{"TX/RX"}, tag + "antenna");
                choice(front / "los/all/source", {"internal", "external", "companion"}, tag + "lo_source");
                _tree->create<bool>(front / "los/all/export").add_coerced_subscriber([=](bool on) { state->notify("set", tag + "lo_export", on); });
                _tree->create<bool>(front / "use_lo_offset").set(false);
                _tree->create<string>(front / "name").set("FE");
                sensor(front / "sensors/lo_locked", !args.has_key("no_lo_lock"));
            }
        }
    }
    rx_streamer::sptr get_rx_stream(const stream_args_t& args) override { return std::make_shared<receiver>(unit_, args, "rx"); }
    tx_streamer::sptr get_tx_stream(const stream_args_t& args) override { return std::make_shared<transmitter>(unit_, args, "tx"); }
    bool recv_async_msg(async_metadata_t&, double) override { return false; }

private:
    // Out-of-range values are clipped and rounded without a word, as on the hardware.
    void number(const fs_path& path, range_t limits, double value, const string& name) {
        const meta_range_t range(limits.start(), limits.stop(), limits.step());
        _tree->create<meta_range_t>(path / "range").set(range);
        _tree->create<double>(path / "value")
            .set_coercer([=](double wanted) { return range.clip(wanted, true); })
            .add_coerced_subscriber([state = unit_, name](double taken) { state->notify("set", name, taken); })
            .set(value);
    }
    void choice(const fs_path& path, const names& options, const string& name) {
        _tree->create<names>(path / "options").set(options);
        _tree->create<string>(path / "value")
            .add_coerced_subscriber([state = unit_, name](const string& taken) { state->notify("set", name, taken); })
            .set(options[0]);
    }
    void sensor(const fs_path& path, bool locked) {
        _tree->create<sensor_value_t>(path).set(sensor_value_t("lock", locked, "locked", "unlocked"));
    }
    std::shared_ptr<unit> unit_;
};

const bool registered = [] {
    device::register_device(
        [](const device_addr_t& hint) { return hint.get("type", "") == "emulated" ? device_addrs_t{hint} : device_addrs_t{}; },
        [](const device_addr_t& args) { return std::make_shared<emulated_usrp>(args); },
        device::USRP);
    return true;
}();
}  // namespace
