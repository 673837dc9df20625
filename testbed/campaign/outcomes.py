"""What the campaign keeps of each point. The points' own folders are the record, and this is rebuilt from them."""

import json
from collections import Counter
from pathlib import Path

from testbed.campaign.plan import Point
from testbed.campaign.point import folder_of, tidy_up
from testbed.captures.errors import DataError
from testbed.captures.files import write_json
from testbed.config.campaign import Position
from testbed.config.schema import Config
from testbed.report.onebit_tables import at_own_point
from testbed.report.results import Results
from testbed.run_files.folder import read_results

_CROSSING = ("required_snr_db", "required_snr_interval_db", "gain_over")
_TRAINING = ("bmi", "bmi_snr_db", "tx_updates", "airtime_s")
_SIGNAL = ("margin_db", "margin_interval_db", "backoff_db", "aclr_db", "papr_db", "evm_db", "goodput_bps")
_LINK = ("snr_db", "evm_db", "block_error_rate", "cfo_hz", "delay_spread_s", "frames_sent", "frames_found", "ok")


def _pick(results: Results, *keys: str) -> Results:
    return {key: results.get(key) for key in keys}


def _figures(experiment: str, results: Results) -> Results:
    """The main figures, mostly under the names that the point's results.json gives them."""
    if experiment == "check":
        return _pick(results, *_LINK, "aclr_db", "level_dbfs", "rx_gain_db", "problems")
    if experiment == "capture":
        return _pick(results, "captures", "frames_sent", "frames_found", "airtime_s")
    if experiment == "onebit":
        link = _pick(results["onebit"], "snr_db", "reference_error_db", "told_the_prior")
        own = {row["method"]: row for row in at_own_point(results["onebit"]) if row["method"] in results["nmse_db"]}
        return _pick(results, "nmse_db", "seconds") | {
            "nmse_interval_db": {name: [row["low_db"], row["high_db"]] for name, row in own.items()},
            "lost_draws": {name: row.get("lost_draws") for name, row in own.items()},
            "onebit": link,
        }
    if experiment == "uplink":
        receivers = {name: _pick(each, *_CROSSING) for name, each in results["receivers"].items()}
        return _pick(results, "problems") | {"receivers": receivers, "uplink": _pick(results["uplink"], "link_snr_db")}
    if experiment == "train":
        (setup,) = results["setups"].values()
        return _pick(setup, *_TRAINING) | {"bmi_is_predicted": bool(setup.get("bmi_is_predicted"))}
    keys = ("required_snr_db", "required_snr_interval_db", "gain_over", *_TRAINING, *_SIGNAL)
    setups = {name: _pick(setup, *keys) for name, setup in results["setups"].items()}
    return _pick(results, "problems") | {"setups": setups, "compare": _pick(results["compare"], "link_snr_db")}


class Outcomes:
    def __init__(self, campaign: Path, config: Config) -> None:
        self._campaign, self._config, self._notes_file = campaign, config, campaign / "notes.json"
        self.finished: dict[int, Results] = {}
        self.failed: dict[int, Results] = {}
        self._sources: set[str] = set()
        self._discarded: Counter[str] = Counter()

    def add(self, point: Point, failure: str | None = None) -> None:
        entry: Results = {key: getattr(point, key) for key in ("index", "settings", "position", "repeat", "seed")}
        if failure is not None:
            self.failed[point.index] = entry | {"error": failure}
            return
        folder = folder_of(point, self._campaign)
        try:
            results = read_results(folder)
            # As in a capture, only what was on the air has a time.
            entry["started_utc"] = results["started_utc"] if point.needs_radio else None
            entry |= {"folder": f"points/{point.name}", "results": _figures(point.experiment, results)}
            self._sources |= set(results["sources"])
            self._discarded += Counter(results["discarded_captures"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"{folder / 'results.json'} is damaged. Restore it, or remove {folder} to run that point again."
            ) from error
        self.finished[point.index] = entry
        tidy_up(point, self._campaign)

    def _notes(self) -> list[Results]:
        try:
            notes = json.loads(self._notes_file.read_bytes()) if self._notes_file.exists() else []
            return [{"position": note["position"], "text": note["text"]} for note in notes]
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise DataError(f"{self._notes_file} is damaged: {error}. Mend it or remove it.") from error

    def note(self, text: str, position: Position | None = None) -> None:
        """Notes only ever add up, so a changed one does not replace what described the earlier points."""
        notes, note = self._notes(), {"position": position, "text": text}
        if text and note not in notes:
            write_json(self._notes_file, [*notes, note])

    def results(self) -> Results:
        campaign = self._config.campaign
        return {
            "campaign": campaign.model_dump(mode="json", include={"experiment", "repeats", "interval_s", "positions"}),
            "notes": self._notes(),
            "sources": sorted(self._sources),
            "discarded_captures": dict(sorted(self._discarded.items())),
            "points": [self.finished[index] for index in sorted(self.finished)],
            "failed": [self.failed[index] for index in sorted(self.failed)],
        }
