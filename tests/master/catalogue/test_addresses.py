"""URLs in the forms of libpq's manual, section "Connection URIs"."""

from urllib.parse import urlsplit

import psycopg
import pytest
from sqlalchemy import text

from master.catalogue import engine
from tests.master.catalogue.postgres import postgres_server
from tests.support import free_port
from tiger import InputError


def ask(address, question):
    with engine.connect(address).connect() as connection:
        return connection.scalar(text(question))


def test_of_several_hosts_the_one_that_takes_writes_is_used(database):
    _, primary, name, *_ = urlsplit(database.replace("tiger@", ""))
    with postgres_server() as other:
        with psycopg.connect(f"{other}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name[1:]}")
            connection.execute("ALTER ROLE tiger SET default_transaction_read_only = on")
        address = f"{other},127.0.0.1:{free_port()},{primary}{name}"
        assert ask(address, "SHOW port") == primary.split(":")[1]


def test_the_options_of_a_url_are_kept_but_commits_stay_synchronous(database):
    address = f"{database}?options=-c%20search_path%3Dours%20-c%20synchronous_commit%3Doff"
    assert ask(address, "SHOW search_path") == "ours"
    assert ask(address, "SHOW synchronous_commit") == "on"


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("postgres://me:word@a:1,b,[::1]:3/db", "postgresql://me@a:1,b,[::1]:3/db"),
        ("postgresql:///db?host=a,b&port=7&password=word", "postgresql://a:7,b:7/db"),
        ("postgresql://%2Frun%2Fpostgresql/db", "postgresql:///run/postgresql/db"),
    ],
)
def test_an_address_is_shown_without_its_password(address, shown):
    assert engine.shown(address) == shown


def test_a_bad_url_is_refused_without_its_password():
    with pytest.raises(InputError, match="libpq") as refusal:
        engine.connect("postgresql://me:word@[::1/db")
    assert "word" not in str(refusal.value)
