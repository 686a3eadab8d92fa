import time

import pytest

from pipeline.errors import Refused
from tests.importing.reading import ms


def table(*times):
    return "time;v\n" + "".join(f"{each};{n}\n" for n, each in enumerate(times))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("2024-03-21T14:05:06Z", "14:05:06"),
        ("2024-03-21T14:05:06.789123456Z", "14:05:06.789"),
        ("2024-03-21 16:05:06+02:00", "14:05:06"),
        ("2024-03-21 09:05:06 -0500", "14:05:06"),
        ("2024-03-21 15:05:06.5+01", "14:05:06.500"),
        ("2024-03-21 14:05:06 UTC", "14:05:06"),
        ("2024-03-21 15:05:06 +0100 UTC", "14:05:06"),
        ("2024-03-21 14:05:06,25", "14:05:06.250"),
        ("2024-03-21 14:05:06:250", "14:05:06.250"),
        ("21/Mar/2024:14:05:06 +0000", "14:05:06"),
        ("2024-03-21", "00:00"),
        ("2024/3/21 4:05", "04:05"),
        ("21.03.2024 14:05", "14:05"),
        ("21.03.24, 14:05:06", "14:05:06"),
        ("3/21/2024 2:05:06 PM", "14:05:06"),
        ("3/21/24 12:05\u202fam", "00:05"),
        ("21 Mar 2024 14:05", "14:05"),
        ("21-MAR-24 14:05", "14:05"),
        ("March 21, 2024 2:05 PM", "14:05"),
        ("Thu, 21 Mar 2024 14:05:06 GMT", "14:05:06"),
        ("20240321T140506Z", "14:05:06"),
        ("20240321140506", "14:05:06"),
        ("202403211405", "14:05"),
        ("20240321", "00:00"),
        ("1711029906", "14:05:06"),
        ("1711029906.001", "14:05:06.001"),
        ("1711029906,5", "14:05:06.500"),
        ("1711029906789", "14:05:06.789"),
        ("1711029906789999", "14:05:06.789"),
        ("1711029906789999999", "14:05:06.789"),
    ],
)
def test_times_as_they_are_written(read_text, written, expected):
    assert read_text(table(written)).times == [ms(f"2024-03-21 {expected}")]


def test_styles_may_mix_where_each_is_clear(read_text):
    text = table("2024-03-21T12:00:00Z", "2024-03-21 13:00", "1711022400", "2024-03-21T12:00:00.0+00:00")
    assert read_text(text, timezone="Europe/Berlin").times == [ms("2024-03-21 12:00")] * 4


@pytest.mark.parametrize("options", [{}, {"time_columns": ["Date", "Time"]}])
def test_a_date_and_a_time_in_two_columns(read_text, options):
    result = read_text("Date,Time,v\n21/03/2024,2:05:06 PM,1\n21/03/2024,,2\n", **options)
    assert result.rows == [("d", ms("2024-03-21 14:05:06"), {"v": 1})]
    assert list(result.refused) == [3]


@pytest.mark.parametrize(
    ("written", "time_format"),
    [
        ("02/01/2024 10:30", "%d/%m/%Y %H:%M"),
        ("2024 002 10h30", "%Y %j %Hh%M"),
        ("02.01.24 11:30:00.000 +0100", "%d.%m.%y %H:%M:%S.%f %z"),
        ("45293.4375", "excel"),
    ],
)
def test_a_format_settles_it(read_text, written, time_format):
    assert read_text(table(written), time_format=time_format).times == [ms("2024-01-02 10:30")]


@pytest.mark.parametrize(
    "text",
    [
        "Date;Time;v\n21/03/2024;14.05.00;1\n",
        "Datum;Uhrzeit;v\n21.03.2024;14:05;1\n",
        "Date,Time,v\n2024-03-21 00:00:00,14:05:00,1\n",
        "Date,Time,Half,v\n3/21/2024,2:05,PM,1\n",
    ],
)
def test_the_parts_of_a_time_are_found(read_text, text):
    assert read_text(text).rows == [("d", ms("2024-03-21 14:05"), {"v": 1})]


def test_an_hour_column_is_not_taken_for_a_value(read_text):
    text = "date,hour,v\n2024-03-21,7,1\n"
    with pytest.raises(Refused, match="'hour'"):
        read_text(text)
    assert read_text(text, time_columns=["date", "hour"], time_format="%Y-%m-%d %H").times == [
        ms("2024-03-21 07:00")
    ]


def test_an_unclear_order_is_refused_with_the_option_that_settles_it(read_text):
    with pytest.raises(Refused, match=r"'01/02/2024 10:00' \(line 2\).*--time-format '%d/%m/%Y %H:%M'"):
        read_text(table("01/02/2024 10:00", "02/02/2024 10:00"))


@pytest.mark.parametrize(("last", "first"), [("13/02/2024", "2024-02-01"), ("02/13/2024", "2024-01-02")])
def test_the_last_row_can_settle_the_order(read_text, small_chunks, last, first):
    assert read_text(table(*["01/02/2024"] * 3000, last)).times == [ms(first)] * 3000 + [ms("2024-02-13")]


def test_two_orders_in_one_file_are_refused(read_text):
    with pytest.raises(Refused, match=r"not all in one order.*line 3.*line 2"):
        read_text(table("13/02/2024", "02/13/2024"))


@pytest.mark.parametrize("written", ["45293.4375", "1.71103E+12", "12.5", "10:30:00", "2024-03-21 14:05 CET"])
def test_what_is_not_a_known_time_is_not_guessed(read_text, written):
    with pytest.raises(Refused, match="--time-format"):
        read_text(table(written))


def test_a_file_has_one_unit(read_text):
    result = read_text(table(1711029906000, 1711029907, 1711029908000))
    assert result.times == [1711029906000, 1711029908000]
    assert "looks like seconds" in result.refused[3]


def test_utc_is_assumed_and_said(read_text):
    assert "UTC is assumed" in read_text(table("2024-03-21 10:00")).notes
    assert "UTC is assumed" not in read_text(table("2024-03-21 10:00Z")).notes
    assert read_text(table("2024-03-21 10:00"), timezone="+05:30").times == [ms("2024-03-21 04:30")]
    with pytest.raises(Refused, match="--timezone"):
        read_text(table("2024-03-21 10:00"), timezone="Mars/Olympus")


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("clock", "minutes"), [("01:30 02:00 02:30 02:00 02:30 03:00", 30), ("01:00 02:00 02:00 03:00", 60)]
)
def test_the_hour_that_comes_twice_is_placed_for_each_device(read_text, clock, minutes, step):
    rows = [f"2024-10-27 {each},{device},1\n" for each in clock.split() for device in "ab"]
    result = read_text("time,device,v\n" + "".join(rows[::step]), device=None, timezone="Europe/Berlin")
    start = ms(f"2024-10-27 {clock[:5]}") - 2 * 3_600_000
    assert result.times == [start + n * minutes * 60_000 for n in range(len(clock.split()))][::step] * 2
    assert "cannot" not in result.notes


def test_a_time_that_the_order_cannot_place_is_pointed_out(read_text):
    result = read_text(table("2024-10-27 02:30"), timezone="Europe/Berlin")
    assert result.times == [ms("2024-10-27 00:30")]
    assert "it cannot, from line 2" in result.notes


def test_a_time_that_the_clock_skipped_is_refused(read_text):
    result = read_text(table("2024-03-31 01:30", "2024-03-31 02:30"), timezone="Europe/Berlin")
    assert result.times == [ms("2024-03-31 00:30")]
    assert "does not exist in Europe/Berlin" in result.refused[3]


def test_retention_is_explained_before_sending(read_text):
    rows = [f"{int(time.time()) - days * 86_400},1,ok\n" for days in (400, 200, 1)]
    result = read_text("time,v,state\n" + "".join(rows), retention_days=365)
    assert result.reasons == {2: "too_old"}
    assert "older than the plan's 365 days" in result.notes
    assert "no history for 1 " in result.notes


@pytest.mark.parametrize(
    ("written", "options", "moment"),
    [
        ("2024-02-29 24:00:00", {}, "2024-03-01"),
        ("2024-12-31T24:00:00.000+01:00", {}, "2024-12-31 23:00"),
        ("24.03.2024 24:00", {}, "2024-03-25"),
        ("Mar 24 2024 24:00", {}, "2024-03-25"),
        ("2024-03-31 24:00", {"timezone": "Europe/Berlin"}, "2024-03-31 22:00"),
        ("2024-03-21 24", {"time_format": "%Y-%m-%d %H"}, "2024-03-22"),
    ],
)
def test_hour_24_is_the_end_of_the_day(read_text, written, options, moment):
    assert read_text(table(written), **options).times == [ms(moment)]


def test_no_time_follows_the_end_of_the_day(read_text):
    clocks = ["23:00:00", "24:00:00", "24:00:01", "24:30:00", "24:00:00.5"]
    result = read_text("date,time,v\n" + "".join(f"2024-03-21,{clock},1\n" for clock in clocks))
    assert result.times == [ms("2024-03-21 23:00"), ms("2024-03-22")]
    assert list(result.refused) == [4, 5, 6]


def test_day_numbers_after_unnamed_row_numbers_ask_for_their_format(read_text):
    text = '"date","t","lit"\n"1",45293.4375,23.18,1\n"2",45293.5,23.15,0\n'
    with pytest.raises(Refused, match=r"'45293.4375' \(line 2\).*--time-format excel"):
        read_text(text)
    assert read_text(text, time_format="excel").rows == [
        ("d", ms("2024-01-02 10:30"), {"t": 23.18, "lit": 1}),
        ("d", ms("2024-01-02 12:00"), {"t": 23.15, "lit": 0}),
    ]


@pytest.mark.parametrize(
    "written",
    [
        "Fri Mar 01 2024 15:05:06 GMT+0100 (Central European Standard Time)",
        "2024-03-01 15:05:06 +0100 CET",
        "2024-03-01T15:05:06+01:00[Europe/Berlin]",
        "2024-03-01T14:05:06Z[UTC]",
        "Fri Mar  1 14:05:06 2024",
        "Fri Mar 1 14:05:06 UTC 2024",
        "2024-03-01 2:05:06 p.\u00a0m.",
        "2024年3月1日 14:05:06",
        "[2024-03-01 14:05:06]",
        "'2024-03-01 14:05:06'",
    ],
)
def test_times_as_programs_print_them(read_text, written):
    assert read_text(f"when,v\n{written},1\n").times == [ms("2024-03-01 14:05:06")]


def test_a_format_may_spell_out_what_stands_around_a_time(read_text):
    assert read_text(table("[2024-03-01]"), time_format="[%Y-%m-%d]").times == [ms("2024-03-01")]
