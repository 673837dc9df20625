// A UHD device type, "emulated", that puts the real MultiUSRP and its Python bindings under test.
// It holds the property tree, and rounds or refuses settings as the model does. Samples and faults come from usrp.py,
// over loopback. Setters only notify that server and never wait, since they hold Python's lock.
// Sources are files under host/lib/usrp of EttusResearch/uhd.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <sstream>
#include <thread>
#include <uhd/device.hpp>
#include <uhd/exception.hpp>
#include <uhd/property_tree.hpp>
#include <uhd/types/sensors.hpp>
#include <uhd/usrp/subdev_spec.hpp>

#include "usrp_models.hpp"

namespace {
using namespace uhd;
using std::string;
using usrp::subdev_spec_t;

// Counts the retunes in this process. Each holds Python's lock (multi_usrp_python.cpp), and is taken to hold it for
// longer than a transmit queue lasts.
std::atomic<long> retunes{0};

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
    void require_alive() {
        char next;
        errno = 0;
        if (recv(socket_, &next, 1, MSG_PEEK | MSG_DONTWAIT) == 0 || errno == ECONNRESET) throw io_error("no response packet");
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
    stream(std::shared_ptr<unit> owner, const std::vector<size_t>& chains, const char* side)
        : owner(owner), data(owner->port), channels(chains.size()) {
        string list;
        for (auto chain : chains) list += std::to_string(chain);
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
        if (metadata.start_of_burst || metadata.end_of_burst) retunes_at_start = metadata.end_of_burst ? -1 : retunes.load();
        data.say("send", owner->notices, offered, metadata.has_time_spec, metadata.end_of_burst, start);
        size_t count = data.number();
        for (size_t channel = 0; channel < channels; ++channel) data.write(buffers[channel], 8 * count);
        return count;
    }
    bool recv_async_msg(async_metadata_t& metadata, double timeout) override {
        if (retunes_at_start >= 0 && retunes_at_start != retunes) {
            retunes_at_start = retunes.load();
            metadata.event_code = async_metadata_t::EVENT_CODE_UNDERFLOW;
            metadata.channel = 0;
            return true;
        }
        events.say("event", owner->notices, timeout);
        metadata.event_code = async_metadata_t::event_code_t(events.number());
        metadata.channel = events.number();
        return metadata.event_code != 0;
    }
    connection events{owner->port};
    std::atomic<long> retunes_at_start{-1};
};

class emulated_usrp : public device {
public:
    explicit emulated_usrp(const device_addr_t& args) : unit_(std::make_shared<unit>(args)), args_(args), model_(models.at(args["model"])) {
        _type = USRP;
        _tree = property_tree::make();
        unit_->notify("open");
        // The constructor holds Python's lock too.
        std::this_thread::sleep_for(std::chrono::duration<double>(args.cast<double>("opening_s", 0)));
        _tree->create<string>("/name").set("emulated");
        _tree->create<string>(board / "name").set(model_.name);
        _tree->create<string>(board / "fw_version").set("8.0");
        _tree->create<string>(board / "fpga_version").set("16.0");
        _tree->create<double>(board / "tick_rate").set_publisher([this] { return tick_rate_; });
        add_time();
        for (string side : {"rx", "tx"}) add_side(side);
    }
    rx_streamer::sptr get_rx_stream(const stream_args_t& args) override { return std::make_shared<receiver>(unit_, claim("rx", args), "rx"); }
    tx_streamer::sptr get_tx_stream(const stream_args_t& args) override { return std::make_shared<transmitter>(unit_, claim("tx", args), "tx"); }
    bool recv_async_msg(async_metadata_t&, double) override { return false; }

private:
    const fs_path board = "/mboards/0";

    void add_time() {
        _tree->create<time_spec_t>(board / "time/now").set_publisher([this] {
            unit_->control.require_alive();
            return time_spec_t(world_time() + unit_->offset());
        });
        _tree->create<time_spec_t>(board / "time/pps")
            .set_publisher([this] { return time_spec_t(std::isinf(last_edge()) ? 0 : last_edge() + unit_->offset()); })
            .add_coerced_subscriber([this](const time_spec_t& time) {
                unit_->old_offset = unit_->offset();
                unit_->next_edge = last_edge() + 1;
                unit_->next_offset = time.get_real_secs() - unit_->next_edge;
            });
        for (string kind : {"clock", "time"})
            choice(board / (kind + "_source"), kind == "clock" ? model_.clock_sources : model_.time_sources, kind + "_source", [this, kind](const string& source) {
                // update_clock_source and update_time_source in b200/b200_impl.cpp
                if (model_.name == "B200mini" && source == "external" && sources_[kind == "clock" ? "time" : "clock"] == "external")
                    throw value_error("one socket cannot be both sources");
                // set_clock_source in x300/x300_mb_controller.cpp, which first waits for 30 s
                if (model_.name == "X310" && kind == "clock" && source != "internal" && args_.has_key("no_reference"))
                    throw uhd::runtime_error("the PLL did not lock");
                sources_[kind] = source;
            });
        _tree->create<sensor_value_t>(board / "sensors/ref_locked").set_publisher([this] { return lock(!args_.has_key("no_reference")); });
    }

    // In world time. Only an external PPS comes at the same instant to every device.
    double last_edge() {
        if (sources_["time"] == "internal") return std::floor(world_time() - 1e-5 * unit_->port) + 1e-5 * unit_->port;
        return sources_["time"] == "none" || args_.has_key("no_pps") ? INFINITY : std::floor(world_time());
    }

    void add_side(const string& side) {
        const subdev_spec_t all(model_.subdevices);
        const fs_path mapping = board / (side + "_chan_dsp_mapping");
        _tree->create<std::vector<size_t>>(mapping);
        // update_subdev_spec in b200/b200_io_impl.cpp: it decides which chain each channel number means.
        _tree->create<subdev_spec_t>(board / (side + "_subdev_spec"))
            .set_coercer([=](const subdev_spec_t& spec) {
                std::vector<size_t> chains;
                for (auto& each : spec) chains.push_back(std::find(all.begin(), all.end(), each) - all.begin());
                if (std::count(chains.begin(), chains.end(), all.size())) throw value_error("no such subdevice");
                _tree->access<std::vector<size_t>>(mapping).set(chains);
                return spec;
            })
            .set(all);
        for (size_t index = 0; index < all.size(); ++index) {
            const string tag = side + " " + std::to_string(index) + " ";
            const fs_path codec = board / (side + "_codecs") / all[index].db_name / "gains";
            if (!_tree->exists(codec)) _tree->create<int>(codec);
            // usrp2/usrp2_impl.cpp: the converter's own gains count towards the range.
            if (model_.name == "N210r4" && side == "rx") {
                number(codec / "digital", {0, 6, 0.5}, 0, tag + "digital_gain");
                number(codec / "fine", {0, 0.5, 0.05}, 0, tag + "fine_gain");
            }
            add_converter(board / (side + "_dsps") / index, tag);
            add_front_end(board / "dboards" / all[index].db_name / (side + "_frontends") / all[index].sd_name, side, tag);
        }
    }

    void add_converter(const fs_path& dsp, const string& tag) {
        _tree->create<meta_range_t>(dsp / "rate/range").set_publisher([this] { return meta_range_t(tick_rate_ / 512, tick_rate_); });
        _tree->create<double>(dsp / "rate/value")
            .set(1e6)
            .set_coercer([this](double rate) {
                // coerce_rx_samp_rate in b200/b200_io_impl.cpp
                if (model_.is_b2xx()) follow_rate(rate, std::max({size_t(1), streamed_["rx"], streamed_["tx"]}));
                return nearest_rate(tick_rate_, rate);
            })
            .add_coerced_subscriber([this, tag](double rate) { unit_->notify("set", tag + "rate", rate); });
        _tree->create<meta_range_t>(dsp / "freq/range").set_publisher([this] { return meta_range_t(-tick_rate_ / 2, tick_rate_ / 2); });
        _tree->create<double>(dsp / "freq/value")
            .set_coercer([this](double shift) { return std::clamp(shift, -tick_rate_ / 2, tick_rate_ / 2); })
            .add_coerced_subscriber([this, tag](double shift) { unit_->notify("set", tag + "shift", shift); })
            .set(0);
    }

    void add_front_end(const fs_path& path, const string& side, const string& tag) {
        const front_end& front = model_.front;
        number(path / "freq", front.frequency, 1e9, tag + "lo").add_coerced_subscriber([](double) { ++retunes; });
        number(path / "gains/PGA", side == "rx" ? front.rx_gain : front.tx_gain, 0, tag + "gain");
        number(path / "bandwidth", front.bandwidth, front.bandwidth.stop(), tag + "bandwidth");
        choice(path / "antenna", side == "rx" ? front.rx_antennas : front.tx_antennas, tag + "antenna");
        // None of these front ends can share its LO. The option stands for one that can.
        if (args_.has_key("shares_lo")) {
            choice(path / "los/all/source", {"internal", "external", "companion"}, tag + "lo_source");
            _tree->create<bool>(path / "los/all/export").add_coerced_subscriber([this, tag](bool on) { unit_->notify("set", tag + "lo_export", on); });
        }
        _tree->create<bool>(path / "use_lo_offset").set(false);
        _tree->create<string>(path / "name").set(model_.is_b2xx() ? "FE" : "SBX");
        _tree->create<sensor_value_t>(path / "sensors/lo_locked").set(lock(!args_.has_key("no_lo_lock")));
    }

    // set_auto_tick_rate in b200/b200_io_impl.cpp
    void follow_rate(double rate, size_t channels) {
        if (rate > 61.44e6 / channels) throw value_error("the rate is above the highest tick rate");
        const double tick_rate = automatic_tick_rate(rate_ = rate, channels);
        // The time is kept in ticks, so it jumps when they change their length (sync_times in b200/b200_impl.cpp).
        if (tick_rate != tick_rate_) unit_->old_offset = unit_->offset() + 1e-5 * unit_->port, unit_->next_edge = INFINITY;
        tick_rate_ = tick_rate;
    }

    // The chains that a new streamer is to use.
    std::vector<size_t> claim(const string& side, const stream_args_t& args) {
        const auto mapping = _tree->access<std::vector<size_t>>(board / (side + "_chan_dsp_mapping")).get();
        std::vector<size_t> chains;
        for (auto channel : args.channels) chains.push_back(mapping.at(channel));
        streamed_[side] = chains.size();
        if (!model_.is_b2xx()) return chains;
        // get_rx_stream and get_tx_stream in b200/b200_io_impl.cpp, and update_enables in b200/b200_impl.cpp
        follow_rate(rate_, std::max(streamed_["rx"], streamed_["tx"]));
        if (streamed_["rx"] + streamed_["tx"] == 3) throw uhd::runtime_error("b200: one channel one way and two the other is not possible");
        return chains;
    }

    // Out-of-range values are clipped and rounded without a word, as on the hardware.
    property<double>& number(const fs_path& path, range_t limits, double value, const string& name) {
        const meta_range_t range(limits.start(), limits.stop(), limits.step());
        _tree->create<meta_range_t>(path / "range").set(range);
        return _tree->create<double>(path / "value")
            .set_coercer([=](double wanted) { return range.clip(wanted, true); })
            .add_coerced_subscriber([this, name](double taken) { unit_->notify("set", name, taken); })
            .set(value);
    }
    // A word that is not listed is refused (check_option_valid in b200/b200_impl.cpp).
    void choice(const fs_path& path, const names& options, const string& name, std::function<void(const string&)> take = [](const string&) {}) {
        _tree->create<names>(path / "options").set(options);
        _tree->create<string>(path / "value")
            .set_coercer([=](const string& wanted) {
                if (!std::count(options.begin(), options.end(), wanted)) throw value_error("no such choice");
                take(wanted);
                return wanted;
            })
            .add_coerced_subscriber([this, name](const string& taken) { unit_->notify("set", name, taken); })
            .set(options[0]);
    }
    static sensor_value_t lock(bool locked) { return sensor_value_t("lock", locked, "locked", "unlocked"); }

    std::shared_ptr<unit> unit_;
    const device_addr_t args_;
    const model& model_;
    double tick_rate_ = model_.tick_rate, rate_ = 1e6;
    std::map<string, size_t> streamed_;
    std::map<string, string> sources_;
};

const bool registered = [] {
    device::register_device(
        [](const device_addr_t& hint) { return hint.get("type", "") == "emulated" ? device_addrs_t{hint} : device_addrs_t{}; },
        [](const device_addr_t& args) { return std::make_shared<emulated_usrp>(args); },
        device::USRP);
    return true;
}();
}  // namespace
