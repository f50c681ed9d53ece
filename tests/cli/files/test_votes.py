"""Vote files, as people really save them."""

import csv
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import TILTYARD, finished
from tests.support.saved_files import saved
from tiltyard.errors import PermanentError
from tiltyard_cli.files.votes import read_votes

CLEAN = "left,right,winner\nCafé 7B,Bob,left\nCafé 7B,Bob,left\nCafé 7B,Bob,tie\nBob,Café 7B,left\n"
COUNTS = {("Café 7B", "Bob"): (2, 0, 1), ("Bob", "Café 7B"): (1, 0, 0)}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", ";").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\nVotes of May;;\n\n" + CLEAN.replace(",", ";").replace("\n", ";\n;;\n"),
        CLEAN.replace("left", " LEFT ").replace("winner", "Winner").replace("Bob,tie", "BOB\u00a0,Tie"),
        CLEAN.replace("left,right", "model_a,model_b").replace("left", "model_a").replace("tie", "tie (bothbad)"),
        "```csv\n" + CLEAN.replace("Bob,tie", "\x1b[32mBob\x1b[0m\x00,tie") + "```",
        CLEAN.replace("Bob,left", "Bob,café 7b"),
        CLEAN.replace("tie\n", "tie\nleft,right,winner\nBob,bob,left\n"),
    ],
)
def test_a_vote_file_gives_the_same_counts_however_it_was_saved(tmp_path, content):
    assert read_votes(saved(tmp_path, content)).counts == COUNTS


@given(
    st.text('xyz,;"\t| ', min_size=1).map(lambda text: f"m{text}m"), st.sampled_from(",;\t"), st.permutations(range(4))
)
def test_any_name_survives_any_delimiter_and_order_of_columns(tmp_path_factory, name, delimiter, order):
    path = tmp_path_factory.mktemp("votes") / "votes.csv"
    with path.open("w", newline="") as file:
        rows = [["left", "right", "winner", "note"], [name, "other", "right", "two\nlines"]]
        csv.writer(file, delimiter=delimiter).writerows([row[place] for place in order] for row in rows)
    assert read_votes(path).counts == {(" ".join(name.split()), "other"): (0, 1, 0)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row with the columns left, right, winner"),
        ("left,right,winner\n", "no votes"),
        ("left,right,winner\nx,y,both\n", "line 2: the winner is 'both'"),
        ("left,right,winner\nx,y,left\n\n,y,left\n", "line 4: a model's name is missing"),
        ("left,right,winner\nb,a,a\n", "names both a side and the other model"),
        ("left,right,winner\nx,large,y,left\n", "line 2: more cells"),
        (b"PK\x03\x04\x14\x00", "a workbook as CSV"),
        ("left,right,winner,Left\nx,y,left,z\n", "two columns named 'left'"),
    ],
)
def test_a_vote_file_that_cannot_be_read_names_the_line_and_the_fix(tmp_path, content, message):
    with pytest.raises(PermanentError, match=message):
        read_votes(saved(tmp_path, content))


async def test_rate_prints_the_best_first_and_keeps_groups_apart(tmp_path):
    path = saved(tmp_path, CLEAN + "Bob,[red]Eve,left\nx,y,right\n")
    ratings = json.loads((await finished(TILTYARD, "rate", path, "--json")).out)
    assert list(ratings) == ["Café 7B", "Bob", "[red]Eve", "y", "x"]
    assert ratings["Bob"]["battles"] == 5 and ratings["Bob"]["low"] < ratings["Bob"]["rating"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    first, second = (await finished(TILTYARD, "rate", path, env=ascii_only)).out.split("do not compare")
    assert "[red]Eve" in first and "\ny " in second


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('left,right,winner,note\nx,y,right,"close\nx,y,left,\nx,y,left,\n', "line 2: a quote opens a cell"),
        ('left;right;winner;note\n\nx;y;right;"close\nx;y;left;\nx;y;left;"far"\n', "line 3: a quote opens a cell"),
        ('left,right,winner,"note\nx,y,left,\n', "line 1: a quote opens a cell"),
        ('left,right,winner\nx,y,right\n"\nx,y,left\n', "line 3: a quote opens a cell"),
        ('left,right,winner\n"x,y,left\nx,y,left\nx",y,right\n', "line 2: a model's name spans lines"),
        ('note;left;right;winner\n"Hi" she said;x;y;left\n', "line 2: a quote opens a cell"),
    ],
)
def test_a_stray_quote_is_refused_and_never_swallows_the_votes_after_it(tmp_path, content, message):
    with pytest.raises(PermanentError, match=message):
        read_votes(saved(tmp_path, content))


def test_quotes_that_lose_no_row_are_accepted(tmp_path):
    content = '"Our" votes\nleft;"a\nnote";right;winner\nx;"two\nlines" ;y;left\nx;5" tall;y;left\n'
    assert read_votes(saved(tmp_path, content)).counts == {("x", "y"): (2, 0, 0)}


ARENA_VOTES = [("ash", "elm", "model_a")] * 6 + [("ash", "elm", "model_b")] * 2 + [("ash", "elm", "tie (bothbad)")] * 2
RECORDS = [{"model_a": a, "model_b": b, "winner": winner, "anony": True} for a, b, winner in ARENA_VOTES]
FLAGS = {"model_a": "1,0,0", "model_b": "0,1,0", "tie (bothbad)": "0,0,1"}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS, indent=1),
        "\ufeff" + "\r\n".join(map(json.dumps, RECORDS)),
        json.dumps({name: dict(enumerate(record[name] for record in RECORDS)) for name in RECORDS[0]}),
        json.dumps({"columns": ["Model_A", "Model_B", "Winner"], "data": ARENA_VOTES}),
        json.dumps({"rows": [{"row_idx": 0, "row": record} for record in RECORDS]}),
        "model_a,model_b,winner_model_a,winner_model_b,winner_tie\n"
        + "\n".join(f"{a},{b},{FLAGS[winner]}" for a, b, winner in ARENA_VOTES),
    ],
    ids=["list", "lines", "pandas", "pandas split", "the hub's viewer", "flags"],
)
def test_arena_votes_are_read_in_the_layouts_that_they_are_published_in(tmp_path, text):
    assert read_votes(saved(tmp_path, text)).counts == {("ash", "elm"): (6, 2, 2)}


def test_lengths_are_measured_where_a_file_has_the_conversations(tmp_path):
    def conversation(reply):
        return [{"role": "user", "content": "Name a tree."}, {"role": "assistant", "content": reply}]

    record = RECORDS[0] | {"conversation_a": conversation("An elm."), "conversation_b": conversation("Oak")}
    measured = read_votes(saved(tmp_path, json.dumps([record])), with_lengths=True)
    stated = saved(tmp_path, "left,right,winner,left_length,right_length\nash,elm,left,7,3")
    assert measured == read_votes(stated, with_lengths=True)


def test_a_json_vote_without_a_winner_is_named_by_its_place(tmp_path):
    with pytest.raises(PermanentError, match="entry 2 should be an object with left, right, winner"):
        read_votes(saved(tmp_path, json.dumps([RECORDS[0], {"model_a": "ash", "model_b": "elm"}])))


def test_winners_and_losers_are_read_with_their_ties(tmp_path):
    votes = read_votes(saved(tmp_path, "winner,loser,is_draw\nash,elm,0\nash,elm,\nash,elm,WAHR\nash,elm,1.0E+00"))
    assert votes.counts == {("ash", "elm"): (2, 0, 2)}
