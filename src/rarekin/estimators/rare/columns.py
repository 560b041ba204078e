"""Decides how each column is used: which are ids, codes or text, and which would mislead on later rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.formatting import format_first_n
from rarekin.estimators.rare.categories import (
    CLEAR_GAIN,
    N_COMBINED,
    SOME_GAIN,
    Columns,
    Grouping,
    Keys,
    column_keys,
    numbers_of,
    select_combinations,
)
from rarekin.estimators.rare.cross_fitting import CrossFit, shrunk_log_odds
from rarekin.estimators.rare.fading import Timeline
from rarekin.estimators.rare.text import TextFit
from rarekin.scoring.splits import LATEST_SHARE
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.frames import ConformedTable

# A text column with up to this many values is one-hot encoded.
MAX_ONE_HOT = 24
# A column is too nearly unique to be a category above the first share of distinct values, and may be an id
# above the second.
_CATEGORY_SHARE, _ID_SHARE = 0.8, 0.95
# N-grams are taken from a column with this many values, or this share of distinct ones.
_TEXT_VALUES, _TEXT_SHARE = 200, 0.3
# With fewer samples, of the positive class and in all, a test would mostly find accidents or miss effects.
_MIN_POSITIVES, _MIN_SAMPLES = 30, 100
_FAIR_GAIN = 9.0
# To be a code, a whole number needs this many values, and this much gain beyond that of its size.
_MIN_CODE_VALUES, _CODE_GAIN = 6, 18.0
# A number is tried in about so many even bins, with at least so many of its distinct values in each.
_N_BINS, _VALUES_IN_A_BIN = (128, 512, 2048), 4
_MAX_DATES_COMPARED, _MAX_PAIRED = 4, 40
_IDLE = "say nothing about the classes"
_DATE_PARTS = {
    " (days)": "days",
    " (weekday)": "weekday",
    " (hour)": "hour",
    " is missing": "whether missing",
}


def id_columns(table: ConformedTable, n_distinct_rows: int) -> list[int]:
    """Text columns of single tokens that hardly repeat, and are at least three tenths digits."""
    found = []
    for column in (column for column, kind in enumerate(table.reader.kinds) if kind == "text"):
        values = [value for value in table.strings(column).values if value]
        if len(values) > max(MAX_ONE_HOT, _ID_SHARE * n_distinct_rows):
            joined = "".join(sorted(values)[:: 1 + len(values) // 500])
            if " " not in joined and sum(map(str.isdigit, joined)) >= 0.3 * len(joined):
                found.append(column)
    return found


@dataclass(frozen=True)
class PlanOptions:
    """`keep` is learned from whatever the tests say. `left_out` holds the treatments of some of the ids.

    Whole numbers among the `codes` are categories, and have no size.
    With times, rates may fade if `fades`, and a label is known only `gap` after its sample's time.
    """

    keep: frozenset[int] = frozenset()
    left_out: Mapping[int, str] = field(default_factory=dict)
    codes: frozenset[int] = frozenset()
    fades: bool = False
    gap: float = 0.0


@dataclass
class ColumnPlan:
    """What is made of each column, beside `TableEncoder`'s output. It is chosen by out-of-fold gain."""

    table: ConformedTable
    fit: CrossFit
    # For each column, the width of the bins that are its categories, or 0 if its values are.
    widths: Floats
    options: PlanOptions = field(default_factory=PlanOptions)
    keys: dict[int, Keys] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)
    # Each category column's out-of-fold log odds and their gain.
    odds: dict[int, Floats] = field(default_factory=dict)
    gains: dict[int, float] = field(default_factory=dict)
    # The columns and combinations whose log odds and counts are features.
    encoded: list[Columns] = field(default_factory=list)
    # Those that are one-hot encoded for the linear model of all columns.
    linear: list[Columns] = field(default_factory=list)
    has_linear: bool = False
    whole_row: Columns = ()
    # The columns that get n-grams, and those of them with several words, and those that hold sentences.
    texts: dict[int, TextFit] = field(default_factory=dict)
    phrases: set[int] = field(default_factory=set)
    prose: set[int] = field(default_factory=set)
    months: list[int] = field(default_factory=list)
    differences: list[Columns] = field(default_factory=list)
    # Numbers and dates whose size is left out, and columns of many values that tell nothing alone.
    unordered: set[int] = field(default_factory=set)
    idle: set[int] = field(default_factory=set)
    # Those that mark a stretch of time, and tell nothing about other stretches. They are left out whole.
    periodic: set[int] = field(default_factory=set)
    # The categories whose rates come from earlier samples only, with their half-lives.
    fading: dict[int, float] = field(default_factory=dict)
    timeline: Timeline | None = None
    # Parts of dates that are left out, by `TableEncoder`'s suffixes.
    flat_parts: set[tuple[int, str]] = field(default_factory=set)

    def make(self, ids: list[int], times: Floats | None) -> None:
        """`times` are the samples', if they have any."""
        table, self.idle, keep = self.table, set(ids), self.options.keep
        whole = ((table.numbers == np.floor(table.numbers)) | np.isnan(table.numbers)).all(axis=0)
        for column, kind in enumerate(table.reader.kinds):
            if kind == "text" and column not in ids:
                self._plan_text(column)
        numbers = map(np.ascontiguousarray, table.numbers.T)
        for column, values, is_whole in zip(table.reader.number_columns, numbers, whole, strict=True):
            if column in ids or (times is not None and column not in keep and _moves_on(values, times)):
                self.unordered.add(column)
                continue
            if is_whole and column in self.options.codes:
                self._plan_code(column)
            elif is_whole:
                self._plan_whole_number(column, values)
            if self._can_test and (column,) not in self.encoded:
                self._plan_bins(column, values)
        for column in sorted(table.days.keys() - set(ids)):
            self._plan_date(column, table.days[column], times)
        if times is not None:
            order = np.argsort(times, kind="stable")
            self.months = [c for c in self.months if not self._marks_periods(month_of(table.days[c]), order)]
            for column in self.keys.keys() - table.days.keys() - keep:
                if self._marks_periods(self.keys[column], order):
                    self.periodic.add(column)
                    self.idle.add(column)
                    self.odds.pop(column, None)
            if self.options.fades and self._can_test:
                self._plan_fading(Timeline(self.fit, times, self.options.gap))
        self.unordered -= keep
        self.idle -= keep
        for pair in combinations(sorted(table.days.keys() - set(ids))[:_MAX_DATES_COMPARED], 2):
            apart = table.days[pair[1]] - table.days[pair[0]]
            is_trend = times is not None and _moves_on(apart, times)
            if not is_trend and self.fit.binned_gain(apart, 8) >= _FAIR_GAIN:
                self.differences.append(pair)
        if self._can_test:
            self._plan_combinations()
            self._plan_small_pairs()
        in_use = {column for columns in self.encoded if len(columns) > 1 for column in columns}
        self.encoded = [columns for columns in self.encoded if columns[0] not in self.idle - in_use]
        self._plan_linear()
        if self._can_test:
            self._plan_whole_row()

    def kept_outputs(self, plain: TableEncoder) -> Integers:
        """The outputs of `TableEncoder` that are features."""
        outputs = zip(plain.sources_.tolist(), plain._suffixes, strict=True)
        return np.flatnonzero([self.uses(*output) and not plain._is_empty for output in outputs])

    def uses(self, column: int, suffix: str) -> bool:
        """Whether an output of `TableEncoder` is kept."""
        is_size = column in self.unordered and suffix in ("", " (days)")
        is_faded = column in self.fading and not self.widths[column]
        return not (is_size or is_faded or column in self.periodic or (column, suffix) in self.flat_parts)

    def keys_of(self, columns: Columns) -> Keys:
        parts = [self.keys[c] if c in self.keys else column_keys(self.table, [c])[0] for c in columns]
        return np.asarray(np.sum(parts, axis=0))

    def kind(self, column: int) -> str:
        stored = self.table.reader.kinds[column]
        is_code = (column,) in self.encoded and not self.widths[column]
        if column in self.prose or (column in self.texts and not is_code):
            return "text"
        return "category" if stored == "text" or (is_code and stored != "date") else stored

    def describe(self, column: int, plain: TableEncoder) -> str:
        """How a column is used, for analysts. It is empty where `plain` says it all."""
        use, names = self._own_use(column, plain), plain._names_in()
        groups = [own for own in self.encoded if column in own and own != self.whole_row]
        if partners := sorted({other for own in groups for other in own} - {column}):
            others = format_first_n([names[partner] for partner in partners], 3)
            return f"{use or plain._treatment(column)}; combined with {others}"
        return use

    def _own_use(self, column: int, plain: TableEncoder) -> str:
        stored, is_code = self.table.reader.kinds[column], (column,) in self.encoded
        if column in self.options.left_out:
            return self.options.left_out[column]
        if column in self.fading and not self.widths[column]:
            rates = "recent" if np.isfinite(self.fading[column]) else "earlier"
            return f"a code with {self.sizes[column]:,} values, by their {rates} rates"
        if column in self.periodic:
            return "left out: what it says about one period doesn't hold in others"
        if column in self.prose:
            return (
                "free text" if column in self.texts or is_code else f"left out: free text whose words {_IDLE}"
            )
        if stored == "date" and column in plain.sources_:
            suffixes = [plain._suffixes[at] for at in np.flatnonzero(plain.sources_ == column)]
            parts = [_DATE_PARTS[suffix] for suffix in suffixes if self.uses(column, suffix)]
            parts += ["month"] * (column in self.months) + ["each single day"] * is_code
            pairs = (pair for pair in self.differences if column in pair)
            parts += [f"days from {plain._names_in()[sum(pair) - column]}" for pair in pairs]
            return f"date, as {', '.join(parts)}" if parts else "left out: a date that tells nothing lasting"
        if self.widths[column]:
            also = "" if column in self.unordered else ", and by its size"
            return f"number, in ranges of {self.widths[column]:.6g}{also}"
        if is_code and column in self.phrases:
            return f"names or short text: {self.sizes[column]:,} values, and their words"
        if is_code:
            return f"a code with {self.sizes[column]:,} values" + ", and their letters" * (
                column in self.texts
            )
        if column in self.texts:
            return "names, by their words and letters"
        if column in self.unordered and column not in self.idle:
            return "left out: it moves with time, so later rows lie beyond it"
        if column in self.unordered:
            return f"left out: whole numbers that hardly repeat, and {_IDLE}"
        if stored == "text" and column in self.idle:
            return (
                f"left out: {self.sizes[column]:,} values that {_IDLE}"
                if column in self.sizes
                else "left out: an id"
            )
        return ""

    @property
    def _can_test(self) -> bool:
        fit = self.fit
        return bool(min(fit.rates[0], 1 - fit.rates[0]) * fit.weights.sum() >= _MIN_POSITIVES)

    def _group(self, column: int) -> Integers:
        self.keys[column] = column_keys(self.table, [column], self.widths)[0]
        grouping = Grouping.of(self.keys[column])
        self.sizes[column] = len(grouping.keys)
        return grouping.inverse

    def _repeats(self, column: int) -> bool:
        return 1 < self.sizes[column] < _CATEGORY_SHARE * self.fit.counts.sum()

    def _plan_text(self, column: int) -> None:
        index, fit = self._group(column), self.fit
        size, (values, codes) = self.sizes[column], self.table.strings(column)
        if self._repeats(column):
            self.odds[column] = fit.log_odds(index).oof
            self.gains[column] = fit.gain(self.odds[column])
        if len(set(values) - {None}) <= MAX_ONE_HOT:
            return
        if size > min(_TEXT_VALUES, _TEXT_SHARE * len(index)):
            some_row = np.empty(size, np.int64)
            some_row[index] = np.arange(len(index))
            texts = [values[code] or "" for code in codes[some_row].tolist()]
            spaces = sum(text.count(" ") for text in texts) / size
            if size > _TEXT_SHARE * len(index) and spaces >= 3:
                self.prose.add(column)
            text = TextFit.of(texts, index, fit)
            n_targets = len(fit.targets)
            by_words = max(fit.gain(text.oof[:, :n_targets]), fit.gain(text.oof[:, n_targets:-2]))
            by_length = fit.binned_gain(text.oof[:, -1], 8)
            needed = 0 if column in self.options.keep else _FAIR_GAIN if self._can_test else 2
            if max(by_words, by_length / 2) >= needed:
                self.texts[column] = text
                self.phrases |= {column} if spaces >= 0.5 else set()
        is_telling = column in self.texts
        if column in self.odds:
            self.encoded.append((column,))
            is_telling |= self.gains[column] >= (SOME_GAIN if size > _TEXT_VALUES else 1)
            is_telling = is_telling or fit.binned_gain(fit.log_counts(index).oof[:, 0], 4) >= _FAIR_GAIN
        if not is_telling:
            self.idle.add(column)

    def _plan_code(self, column: int) -> None:
        self.odds[column] = self.fit.log_odds(self._group(column)).oof
        self.gains[column] = self.fit.gain(self.odds[column])
        self.encoded.append((column,))
        self.unordered.add(column)

    def _plan_whole_number(self, column: int, values: Floats) -> None:
        is_long = bool((np.abs(values) >= 2**53).any())
        if is_long:
            # Floats can't tell such numbers apart, and their keys can.
            values = self._group(column).astype(np.float64)
            if not self._repeats(column):
                return
        distinct = np.unique(values)
        if not is_long and len(distinct) > max(_MIN_SAMPLES, _ID_SHARE * len(values)):
            # Evenly spread like a serial number, so that later rows may lie beyond them all.
            scaled = distinct[:-1] / np.abs(distinct[:-1]).max()
            if np.corrcoef(scaled, np.arange(len(scaled)))[0, 1] > 0.98 and self._is_flat(values):
                self.unordered.add(column)
                self.idle.add(column)
        elif len(distinct) > 2 and self._can_test and self._is_code(column, values, distinct):
            self.encoded.append((column,))

    def _plan_bins(self, column: int, values: Floats) -> None:
        """Narrow ranges that differ in rate, as a bad batch of serial numbers or a street's latitudes do.

        Trees would need two exact splits for each.
        """
        fit, known = self.fit, np.sort(values[~np.isnan(values)])
        n_distinct = np.count_nonzero(known[1:] > known[:-1])
        if n_distinct < _VALUES_IN_A_BIN * _N_BINS[0]:
            return
        low, high = known[[len(known) // 100, -1 - len(known) // 100]].tolist()
        if not 1e-100 < high - low < 1e100:
            return

        def binned(n_bins: int) -> Integers:
            bins = ((values.clip(low, high) - low) * (n_bins / (high - low))).round()
            return np.where(np.isnan(bins), n_bins + 1, bins).astype(np.int64)

        if fit.excess_chi_square(binned(_N_BINS[1])) < 1.5 * fit.excess_chi_square(binned(16)) + CLEAR_GAIN:
            return
        tried = (n for n in _N_BINS if _VALUES_IN_A_BIN * n <= n_distinct)
        gain, n_bins = max((fit.gain(fit.log_odds(binned(n)).oof), n) for n in tried)
        by_size = max(fit.binned_gain(values, 16), fit.threshold_gain(known.searchsorted(values)))
        if gain >= 1.5 * by_size + CLEAR_GAIN:
            self.widths[column] = 2.0 ** round(np.log2((high - low) / n_bins))
            self.odds[column], self.gains[column] = fit.log_odds(self._group(column)).oof, gain
            self.encoded.append((column,))
            self.idle.discard(column)

    def _plan_date(self, column: int, days: Floats, times: Floats | None) -> None:
        distinct = np.unique(np.floor(days))
        is_trend = times is not None and _moves_on(days, times)
        if is_trend or (len(distinct) > 1 and self._is_flat(days)):
            self.unordered.add(column)
        known = distinct[~np.isnan(distinct)]
        # Within one year, later rows would bring only months that were never seen.
        if len(known) and known[-1] - known[0] > 400 and not self._is_flat(month_of(days), is_cyclic=True):
            self.months.append(column)
        cycles = {" (weekday)": np.floor(days) % 7, " (hour)": np.floor(days % 1 * 24)}
        self.flat_parts |= {
            (column, part) for part, own in cycles.items() if self._is_flat(own, is_cyclic=True)
        }
        may_be_code = len(distinct) > 2 and self._can_test and not is_trend
        if may_be_code and self._is_code(column, np.floor(days), distinct):
            self.encoded.append((column,))
        self.odds.pop(column, None)
        self.idle.discard(column)

    def _plan_fading(self, timeline: Timeline) -> None:
        """A code that fades has no other features, as those would remember what its rate forgets."""
        self.timeline = timeline
        for column in [column for column in self.odds if self.sizes[column] > 2]:
            index, is_small = Grouping.of(self.keys[column]).inverse, self.sizes[column] <= MAX_ONE_HOT
            half_life = timeline.half_life(index, self.gains[column], is_one_hot=is_small)
            if half_life is not None:
                self.fading[column] = half_life
                del self.odds[column]
                self.texts.pop(column, None)
                self.idle.discard(column)
                self.encoded += [(column,)] * ((column,) not in self.encoded)

    def _marks_periods(self, values: Array, order: Integers) -> bool:
        """Whether it has few values that each last a while, as a month's name does, and no out-of-fold gain.

        Its effect is then seen only a few times, however many samples there are, and trees would overfit it.
        """
        _, index, sizes = np.unique(values, return_inverse=True, return_counts=True)
        lag, chance = 1 + len(index) // 80, (sizes @ sizes) / len(index) ** 2
        lasts = (index[order[lag:]] == index[order[:-lag]]).mean() > chance + 0.3 * (1 - chance)
        if not lasts or len(sizes) > MAX_ONE_HOT:
            return False
        return self.fit.gain(self.fit.log_odds(index).oof) < CLEAR_GAIN

    def _is_flat(self, values: Floats, *, is_cyclic: bool = False) -> bool:
        """Whether the rates don't vary with it. A cycle needs less evidence, as later rows stay within it."""
        if len(values) < _MIN_SAMPLES:
            return False
        gain = max(self.fit.binned_gain(values, n_bins) for n_bins in (6, 24))
        return gain < (SOME_GAIN if is_cyclic else _FAIR_GAIN)

    def _is_code(self, column: int, values: Floats, distinct: Floats) -> bool:
        """Whether the exact value tells clearly more than its bin, one threshold or its neighbours do."""
        index, fit = self._group(column), self.fit
        if not self._repeats(column):
            return False
        odds = fit.log_odds(index).oof
        gain, by_size = fit.gain(odds), fit.binned_gain(values, min(16, len(distinct) // 2 + 1))
        if max(gain, by_size) < _FAIR_GAIN and len(distinct) >= 8:
            # It may still be a code that tells only in a combination.
            self.odds[column], self.gains[column] = odds, 0.0
            self.idle.add(column)
        if gain < 1.2 * by_size + _CODE_GAIN or len(distinct) < _MIN_CODE_VALUES:
            return False
        place, around = distinct.searchsorted(values), []
        sizes = np.bincount(place, fit.weights)
        for truth, rate in zip(fit.truths.T, fit.rates.tolist(), strict=True):
            hits = np.bincount(place, fit.weights * truth)
            near_hits, near_sizes = (np.convolve(own, [1, 1, 0, 1, 1])[2:-2] for own in (hits, sizes))
            around.append(shrunk_log_odds(near_hits, near_sizes, rate, 5.0)[place])
        if gain < 1.2 * fit.threshold_gain(place) or fit.gain(np.column_stack(around)) > 0.6 * gain:
            return False
        self.odds[column], self.gains[column] = odds, gain
        return True

    def _strongest(self) -> list[int]:
        return sorted(self.odds, key=lambda column: -self.gains[column])[:N_COMBINED]

    def _many_valued(self) -> set[int]:
        return {column for column in self.odds if self.sizes[column] > MAX_ONE_HOT} - self.idle

    def _plan_combinations(self) -> None:
        strongest, many = self._strongest(), self._many_valued()
        sizes = sorted(self.sizes[column] for column in strongest)
        # The trees find the interactions of columns that have few values.
        if len(sizes) < 2 or sizes[-1] * sizes[-2] < 2 * MAX_ONE_HOT or (not many and sizes[-2] < 8):
            return
        known = [odds[:, 0] for odds in self.odds.values()] + [text.oof[:, 0] for text in self.texts.values()]
        chosen = select_combinations(
            {column: self.keys[column] for column in strongest},
            many,
            self.idle,
            known,
            self.fit,
            has_signal=any(self.gains[column] >= CLEAR_GAIN for column in many),
        )
        self.encoded += [c for c in chosen if np.prod([float(self.sizes[k]) for k in c]) >= 2 * MAX_ONE_HOT]

    def _plan_small_pairs(self) -> None:
        """Pairs of small columns that tell far more together than apart, which greedy splits hardly find."""
        small = sorted(self.keys.keys() - self.table.days.keys() - self.periodic - self.fading.keys())
        small = [column for column in small if 2 < self.sizes[column] <= MAX_ONE_HOT][:_MAX_PAIRED]
        indices = {column: Grouping.of(self.keys[column]).inverse for column in small}
        alone = {column: max(self.fit.excess_chi_square(index), 0) for column, index in indices.items()}
        needed, excess = {}, {}
        for a, b in combinations(small, 2):
            if self.sizes[a] * self.sizes[b] > MAX_ONE_HOT and (a, b) not in self.encoded:
                needed[a, b] = 1.5 * (alone[a] + alone[b]) + CLEAR_GAIN
                excess[a, b] = (
                    self.fit.excess_chi_square(indices[a] * MAX_ONE_HOT + indices[b]) - needed[a, b]
                )
        for pair in sorted((pair for pair in excess if excess[pair] > 0), key=lambda pair: -excess[pair])[:4]:
            if self.fit.gain(self.fit.log_odds(Grouping.of(self.keys_of(pair)).inverse).oof) >= needed[pair]:
                self.encoded.append(pair)

    def _plan_linear(self) -> None:
        """Only where it can pool many small effects: of words, or of categories with many values."""
        many = self._many_valued()
        if len(self.texts) + len(many) == 0 or len({*self.texts, *self.odds} - self.idle) < 2:
            return
        self.has_linear = True
        self.linear = [(column,) for column in self.odds if column not in self.idle]
        strongest = sorted(set(self._strongest()) - self.idle)
        for pair in (pair for pair in combinations(strongest, 2) if many & set(pair)):
            size = len(Grouping.of(self.keys_of(pair)).keys)
            if 1.2 * max(self.sizes[column] for column in pair) < size:
                self.linear.append(pair)
        self.linear += [
            columns for columns in self.encoded if len(columns) > 1 and columns not in self.linear
        ]

    def _plan_whole_row(self) -> None:
        """Where rows repeat in different folds, the row as a whole is a category."""
        left_out = {column for column in self.idle if self.sizes.get(column, np.inf) > MAX_ONE_HOT}
        left_out |= self.fading.keys() | self.periodic
        columns = tuple(sorted(set(range(len(self.table.reader.kinds))) - left_out - self.unordered))
        most = 0.998 * self.fit.counts.sum()
        numbers = [column for column in columns if column in self.table.reader.number_columns]
        if len(columns) < 2 or columns in self.encoded:
            return
        if any(len(np.unique(numbers_of(self.table, column))) > most for column in numbers):
            return
        grouping = Grouping.of(self.keys_of(columns))
        counts = self.fit.log_counts(grouping.inverse).oof
        gains = map(self.fit.gain, (self.fit.log_odds(grouping.inverse).oof, counts, -counts))
        if len(grouping.keys) <= most and max(gains) >= CLEAR_GAIN:
            self.encoded.append(columns)
            self.whole_row = columns


def month_of(days: Floats) -> Floats:
    """From 0 for January. A missing date gets the middle of the year."""
    months = np.nan_to_num(np.floor(days)).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return np.where(np.isnan(days), 5.5, months % 12)


def _moves_on(values: Floats, times: Floats) -> bool:
    """Whether it is monotonic in time, as a year is, or the latest samples mostly leave its range."""
    order = np.argsort(times, kind="stable")
    values = values[order][~np.isnan(values[order])]
    ordered, cut = np.sort(values / 2), round(len(values) * (1 - LATEST_SHARE))
    if not 0 < cut < len(values) or ordered[0] == ordered[-1]:
        return False
    disorder = min(np.abs(values / 2 - own).mean() for own in (ordered, ordered[::-1]))
    low, high = np.quantile(values[:cut], [0.02, 0.98], method="nearest")
    beyond = max((values[cut:] < low).mean(), (values[cut:] > high).mean())
    return bool(beyond > 0.5 or disorder < 0.1 * np.abs(ordered - ordered[len(ordered) // 2]).mean())
