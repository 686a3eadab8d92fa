import pytest

from pipeline.errors import Refused


def column(read_text, cells, **options):
    text = "time;n;v\n" + "".join(f"2024-03-01;1;{cell}\n" for cell in cells)
    return [values.get("v") for values in read_text(text, **options).values]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["00420", "12E3", "77"], ["00420", "12E3", "77"]),
        (["12E3", "1234"], ["12E3", "1234"]),
        (["A7", "55", "12e3"], ["A7", "55", "12e3"]),
        (["+4915112345678"], ["+4915112345678"]),
        (["192.168.100.200"], ["192.168.100.200"]),
        (["1.2.3", "1.10", "2.0.1"], ["1.2.3", "1.10", "2.0.1"]),
        (["3e-07", "1.5E+3", "+2", ".5", "−4"], [3e-07, 1500, 2, 0.5, -4]),
        (["1", "unavailable", "#DIV/0!", "n/a", "-"], [1, None, None, None, None]),
        (["", "NaN", "null", "-inf", "2"], [None, None, None, None, 2]),
        (["1.5", "ERR", "2"], [1.5, "ERR", 2]),
        (["heat", "unknown", "none", ""], ["heat", "unknown", "none", None]),
        (["TRUE", "false", "unknown"], [True, False, None]),
        (["1234567890123456789", "9007199254740993", "7"], [1234567890123456789, 9007199254740993, 7]),
        (["1,234.5", "1,234", "2"], [1234.5, 1234, 2]),
        (["1.234,5", "1.234", "2,5", "1\u00a0234,5"], [1234.5, 1234, 2.5, 1234.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["45%", "7.5 %"], [45, 7.5]),
        (['"=1+1"'], ["=1+1"]),
    ],
)
def test_cells_are_read_by_their_column(read_text, cells, expected):
    found = column(read_text, cells)
    assert found == expected
    assert [isinstance(each, bool) for each in found] == [isinstance(each, bool) for each in expected]


def test_the_last_row_can_decide_the_type(read_text, small_chunks):
    assert column(read_text, ["12"] * 3000 + ["007"]) == ["12"] * 3000 + ["007"]
    assert column(read_text, ["1,234"] * 3000 + ["1,5"]) == [1.234] * 3000 + [1.5]


def test_decimals_or_thousands_are_not_guessed(read_text):
    with pytest.raises(Refused, match=r"'1,234' \(line 2\).*--decimal"):
        column(read_text, ["1,234"])
    assert column(read_text, ["1,234"], decimal=",") == [1.234]
    assert column(read_text, ["1,234"], decimal=".") == [1234]
    assert read_text("time;a;b\n2024-03-01;1,234;2,5\n").values == [{"a": 1.234, "b": 2.5}]


def test_a_point_that_nothing_confirms_is_pointed_out(read_text):
    assert "'1.234' (line 2) is taken for a decimal point" in read_text("time;a\n2024-03-01;1.234\n").notes
    assert "decimal point" not in read_text("time;a;b\n2024-03-01;1.234;2.5\n").notes


def test_options_overrule_the_column(read_text):
    assert column(read_text, ["045", "180"], number=["V"]) == [45, 180]
    assert column(read_text, ["1.10", "true"], text=["v"]) == ["1.10", "true"]
    assert column(read_text, ["-999", "-999.0", "ERR", "3"], missing=["-999", "ERR"]) == [None, None, None, 3]


def test_each_doubt_is_said_with_its_line(read_text):
    notes = read_text("time,a,b,c\n2024-03-01,1.5,1,7\n2024-03-02,ERR,unknown,007\n").notes
    assert "'a' keeps 1 of its values as text, such as 'ERR' (line 3)" in notes
    assert "'b' has no value in 1 of its cells, such as 'unknown' (line 3)" in notes
    assert "'c' is text, because of values such as '007' (line 3)" in notes


def test_full_width_digits_and_a_trailing_minus(read_text):
    wide = "21.5".translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})
    rows = [("3.25-", "1.234,5-", "A7"), (wide, "2,5", "12-"), ("7-", "1-2-", wide)]
    result = read_text("time;a;b;c\n" + "".join(f"2024-03-21;{';'.join(row)}\n" for row in rows), text=["c"])
    assert result.values == [
        {"a": -3.25, "b": -1234.5, "c": "A7"},
        {"a": 21.5, "b": 2.5, "c": "12-"},
        {"a": -7, "b": "1-2-", "c": wide},
    ]


def test_what_windows_programs_print_for_no_number(read_text):
    cells = ["1.5", "1.#INF", "-1.#IND00", "-nan(ind)", "1.#QNAN"]
    result = read_text("time,v\n" + "".join(f"2024-03-21,{cell}\n" for cell in cells))
    assert (result.values, result.facts.skipped_values) == ([{"v": 1.5}], 4)


def test_a_unit_without_a_space_is_said_to_make_text(read_text):
    table = "time,volts,model\n2024-03-01,230.1V,A7\n2024-03-02,229.8V,B2\n"
    result = read_text(table)
    assert result.values[0] == {"volts": "230.1V", "model": "A7"}
    assert "'volts' is text: '230.1V' (line 2) is no number" in result.notes
    assert "'model'" not in result.notes
    assert "'volts'" not in read_text(table, text=["volts"]).notes


def test_a_doubtful_point_is_pointed_out_before_a_unit_too(read_text):
    assert "The point in '1.234 kWh' (line 2)" in read_text("time,e\n2024-03-01,1.234 kWh\n").notes
    assert "The point" not in read_text("time,e,t\n2024-03-01,1.234,21.5 °C\n").notes
