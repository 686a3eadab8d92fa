"""Delimited text as people, spreadsheets and loggers save it."""

import gzip

import pytest

from pipeline.errors import Refused
from tests.importing.reading import ms

PLAIN = "time,temp,note\n2024-03-01 10:00:00,21.5,ok\n2024-03-01 10:01:00,-3.25,très\n"
T0, T1 = ms("2024-03-01 10:00"), ms("2024-03-01 10:01")
ROWS = [("d", T0, {"temp": 21.5, "note": "ok"}), ("d", T1, {"temp": -3.25, "note": "très"})]
HEADER, FIRST, SECOND = PLAIN.splitlines()

SAME = {
    "plain": PLAIN,
    "byte-order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "quoted tabs": "\n".join('"' + line.replace(",", '"\t"') + '"' for line in PLAIN.splitlines()),
    "bars": PLAIN.replace(",", "|"),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "spaces around cells": PLAIN.replace(",", " , "),
    "separator at each end": PLAIN.replace("\n", ",\n"),
    "separator at the end of data only": f"{HEADER}\n{FIRST},\n{SECOND},\n",
    "empty first column": "".join(f",{line}\n" for line in PLAIN.splitlines()),
    "titles": "sep=,\nBoiler room\n\n" + PLAIN,
    "details with a time": "Exported,2024-05-05 08:00:00,\nSite,Plant 1,North\n" + PLAIN,
    "groups and units": f",Inside,Inside\n{HEADER}\n,°C,\n{FIRST}\n{SECOND}",
    "empty rows": f"\n{HEADER}\n\n{FIRST}\n,,\n   \n{SECOND}\n,,\n\n",
    "comments": f"# logger 2.1\n# {HEADER}\n{FIRST}\n# restarted, twice\n{SECOND}\n",
    "header again": f"{HEADER}\n{FIRST}\n{HEADER}\n{SECOND}\n",
    "another header": f"{HEADER}\n{FIRST}\ntime,note,temp\n2024-03-01 10:01:00,très,-3.25\n",
    "pandas index": f",{HEADER}\n0,{FIRST}\n1,{SECOND}\n",
    "R row names": f'{HEADER}\n"1",{FIRST}\n"2",{SECOND}\n',
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_table_however_it_is_saved(read_text, name):
    result = read_text(SAME[name])
    assert (result.rows, result.refused) == (ROWS, {})


def test_inverter_export_with_many_header_lines(read_text):
    result = read_text(
        "\ufeffsep=,\nVersion 3|Tool Web|Delimiter comma\n\n,Inv 8,Inv 8,Inv 8,Inv 8\n"
        ",Energy,Dc (Avg),Dc (Avg),Health\n,Analog,Analog,Analog,Status\nDD.MM.YYYY hh:mm:ss,[Wh],[W],[W],\n"
        "01.06.2025 00:00:00,419,NaN,NaN,Ok\n01.06.2025 00:05:00,420,7.156,3,Ok"
    )
    assert result.rows == [
        ("d", ms("2025-06-01 00:00"), {"Energy": 419, "Health": "Ok"}),
        ("d", ms("2025-06-01 00:05"), {"Energy": 420, "Dc (Avg)": 7.156, "Dc (Avg)_2": 3, "Health": "Ok"}),
    ]
    assert "names are on line 5" in result.notes
    assert result.facts.skipped_values == 2


def test_campbell_logger(read_text):
    result = read_text(
        '"TOA5","Hill","CR1000","1234","Std.22","CPU:a.CR1","567","Hourly"\n"TIMESTAMP","RECORD","AirT"\n'
        '"TS","RN","Deg C"\n"","","Avg"\n"2024-03-01 10:00:00",7,"NAN"\n"2024-03-01 10:01:00",8,1.5\n'
    )
    assert result.rows == [("d", T0, {"RECORD": 7}), ("d", T1, {"RECORD": 8, "AirT": 1.5})]


def test_hobo_logger_states_its_offset(read_text):
    result = read_text(
        '"Plot Title: 1"\n"#","Date Time, GMT-05:00","Temp, °F"\n1,03/21/24 05:00:00 AM,50.1\n'
    )
    assert result.rows == [("d", ms("2024-03-21 10:00"), {"Temp, °F": 50.1})]


def test_home_assistant_history_types_each_key(read_text):
    result = read_text(
        "entity_id,state,last_changed\nsensor.t,21.5,2024-03-01T10:00:00.000Z\n"
        "sensor.t,unavailable,2024-03-01T10:01:00.000Z\nlight.hall,on,2024-03-01T10:01:00.000Z\n"
    )
    assert result.rows == [("d", T0, {"sensor.t": 21.5}), ("d", T1, {"light.hall": "on"})]
    assert (result.facts.empty_rows, result.facts.timezone) == (1, None)


def test_influxdb_annotated_tables(read_text):
    def table(kind, row):
        return (
            f"#group,false,false,true,false,false,true,true\n#datatype,string,long,dateTime,dateTime,{kind},string,"
            f"string\n#default,_result,,,,,,\n,result,table,_start,_time,_value,_field,host\n,,0,2024-01-01T00:00:00Z,{row}\n\n"
        )

    text = table("double", "2024-03-01T10:00:00Z,1.5,load,a") + table(
        "boolean", "2024-03-01T10:01:00Z,true,up,b"
    )
    result = read_text(text, device=None, device_column="host")
    assert (result.rows, result.refused) == ([("a", T0, {"load": 1.5}), ("b", T1, {"up": True})], {})
    with pytest.raises(Refused, match=r"'host' .*--device-column"):
        read_text(text.replace("up,b", "load,b"))


def test_thingsboard_widget_export(read_text):
    result = read_text("Timestamp;Entity Name;temp\n2024-03-01 10:00:00;Hall 3;21.5\n", device=None)
    assert result.rows == [("Hall 3", T0, {"temp": 21.5})]


def test_grafana_export_with_units(read_text):
    result = read_text(
        '"Time","temp","power"\n2024-03-01 10:00:00,21.5 °C,800 W\n2024-03-01 10:01:00,22 °C,1.2 kW'
    )
    assert result.values == [{"temp": 21.5, "power": "800 W"}, {"temp": 22, "power": "1.2 kW"}]
    assert "'power' is text" in result.notes


@pytest.mark.parametrize(
    "text",
    ["2024-03-01 10:00;2,5\n2024-03-01 10:01;3,5\n", "2024-03-01T10:00   2.5\n2024-03-01T10:01  3.5\n"],
)
def test_a_file_without_names(read_text, text):
    assert read_text(text).rows == [("d", T0, {"column 2": 2.5}), ("d", T1, {"column 2": 3.5})]


def test_channels_may_be_named_by_number(read_text):
    assert read_text(",0,1\n2024-03-01 10:00,5.5,6.5\n").rows == [("d", T0, {"0": 5.5, "1": 6.5})]


def test_options_name_columns_in_any_case(read_text):
    text = "Wann,Wer,Was,Wert,Egal\n2024-03-01 10:00,a,k,1,x\n2024-03-01 10:01,b,j,2,x\n"
    options = {"time_columns": ["wann"], "device_column": "WER", "key_column": "was", "value_column": "wert"}
    result = read_text(text, device=None, ignore=["J"], **options)
    assert result.rows == [("a", T0, {"k": 1})]
    assert "'Egal'" in result.notes


def test_refused_rows_keep_their_lines(read_text, small_chunks):
    lines = [
        "time,device,v,note",
        "oops,a,1,x",
        '2024-03-01 10:00,a,1,"two\nlines"',
        "",
        ",a,2,x",
        "#N/A,a,2,x",
        "2024-03-01 10:00,a,3",
        "2024-03-01 10:00,a,3,5,x",
        *["2024-03-01 10:00,a,4,x"] * 2000,
        "2024-03-01 10:00,,5,x",
        "2999-03-01 10:00,a,6,x",
        '2024-03-01 10:00,a,7,"never closed',
        "2024-03-01 10:00,a,8,x",
    ]
    result = read_text("\n".join(lines), device=None)
    broken = "the quotes that open on line 2012 are broken (unexpected end of data)"
    assert result.refused == {
        2: "'oops' cannot be read as a time",
        6: "the row has no time",
        7: "'#N/A' cannot be read as a time",
        8: "the row has 3 fields, and the table 4",
        9: "the row has 5 fields, and the table 4",
        2010: "the device id is empty",
        2011: "the timestamp is over 15 minutes after the message arrived",
        2012: broken,
        2013: broken,
    }
    assert (len(result.rows), result.facts.rows) == (2001, 2010)


def test_a_writer_that_leaves_off_empty_cells(read_text):
    result = read_text("time,a,b\n" + "2024-03-01 10:00,1\n" * 3 + "2024-03-01 10:01,1,2\n")
    assert result.values == [{"a": 1}] * 3 + [{"a": 1, "b": 2}]
    assert "shorter than the header" in result.notes


def test_devices_that_look_alike_are_pointed_out(read_text):
    result = read_text("time,device,v\n2024-03-01,pump,1\n2024-03-01,PUMP,1\n2024-03-01,fan,1\n", device=None)
    assert "different devices: 'pump', 'PUMP'." in result.notes


def test_another_encoding_is_named_not_guessed(read_text):
    with pytest.raises(Refused, match="--encoding"):
        read_text(PLAIN.encode("cp1252"))
    assert read_text(PLAIN.encode("cp1252"), encoding="cp1252").rows == ROWS
    assert read_text(PLAIN.encode("utf-16"), encoding="utf-16").rows == ROWS


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "empty"),
        ("time,a\n", {}, "no rows of data"),
        ("a,b\n1,2\n", {}, "--time-column"),
        ("time,a\n2024-03-01,1,5\n", {}, "line 2: the row has 3 fields"),
        (b"PK\x03\x04....", {}, "save the sheet as CSV"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], {}, "cannot read"),
        (b"PAR1 and no more", {}, "Parquet"),
        (b"Obj\x01 and no more", {}, "Avro"),
        (PLAIN, {"device": None}, "--device ID"),
        (PLAIN, {"device": "a\tb"}, "--device has a control character"),
        (PLAIN, {"ignore": ["nope"]}, "--ignore: .*'nope'"),
        (PLAIN, {"time_columns": ["nope"]}, "--time-column: .*'nope'.*'time', 'temp'"),
        (PLAIN, {"key_column": "note"}, "go together"),
        ("time,device,v\n2024-03-01,a,1\n2024-03-01,b,1\n", {}, "several devices"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read_text, content, options, cause):
    with pytest.raises(Refused, match=cause):
        read_text(content, **options)


def test_joined_files_each_with_a_byte_order_mark(read_text):
    result = read_text('\ufeff"time",a,b\n2024-03-21,1,2\n\ufeff"time",b,a\n2024-03-22,3,4\n\x1a')
    assert (result.values, result.refused) == ([{"a": 1, "b": 2}, {"a": 4, "b": 3}], {})


def test_cells_wrapped_for_a_spreadsheet(read_text):
    result = read_text('time,device,serial,sum\n2024-03-21,="007",="00420",="a"&"b"\n', device=None)
    assert [(device, values) for device, _, values in result.rows] == [
        ("007", {"serial": "00420", "sum": '="a"&"b"'})
    ]
