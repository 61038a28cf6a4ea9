"""Lists and watches, decoded as they arrive."""

import io
import json

import pytest
import urllib3

from corewarden.kube import streams
from corewarden.kube.api import ApiError
from corewarden.kube.streams import list_items, watch_events

ITEMS = [{"metadata": {"name": "é☃", "resourceVersion": "1"}, "items": [{"a": '"]}'}]}, {"n": 2**63 - 1}]
LIST = {"kind": "PodList", "metadata": {"resourceVersion": "7", "continue": "next"}, "items": ITEMS}


def response(data):
    return urllib3.HTTPResponse(io.BytesIO(data), preload_content=False)


@pytest.mark.parametrize("chunk", [1, 7, 1 << 16])
@pytest.mark.parametrize("style", [{"ensure_ascii": False}, {"sort_keys": True, "indent": 2}])
def test_a_list_is_the_same_however_it_is_cut_and_ordered(monkeypatch, chunk, style):
    monkeypatch.setattr(streams, "CHUNK", chunk)
    versions = []
    assert list(list_items(response(json.dumps(LIST, **style).encode()), versions.append)) == ITEMS
    assert versions == [LIST["metadata"]]


def test_the_version_and_the_first_item_come_before_the_rest_is_read():
    body, versions = response(json.dumps(LIST | {"items": ITEMS * 20_000}).encode()), []
    assert next(list_items(body, versions.append)) == ITEMS[0]
    assert versions == [LIST["metadata"]]
    assert body.tell() <= streams.CHUNK


@pytest.mark.parametrize("items", [None, []])
def test_an_empty_list(items):
    assert not list(list_items(response(json.dumps(LIST | {"items": items}).encode()), str))


def test_a_list_that_is_cut_short_anywhere_is_an_error():
    whole = json.dumps(LIST, ensure_ascii=False).encode()
    for length in range(len(whole)):
        with pytest.raises(ApiError, match="not a whole list"):
            list(list_items(response(whole[:length]), str))


@pytest.mark.parametrize(
    "data",
    [
        b"<html>",
        b"[]",
        b'{"items": []}',
        b'{"metadata": {"resourceVersion": "7"}}',
        b'{"metadata": {"resourceVersion": "7"}, "items": "none"}',
        b'{"metadata": {"resourceVersion": "7"}, "items": ["\xff"]}',
        b'{"metadata": {"resourceVersion": "7"}, "items": []}{"kind": "Status"}',
    ],
)
def test_what_is_no_list_is_not_taken_for_an_empty_one(data):
    with pytest.raises(ApiError, match="not a whole list"):
        list(list_items(response(data), str))


@pytest.mark.parametrize("read", [watch_events, lambda body: list_items(body, str)])
def test_an_endless_object_is_refused(monkeypatch, read):
    monkeypatch.setattr(streams, "MAX_OBJECT", 1 << 20)
    body = response(b'{"items": ["' + b"x" * (4 << 20))
    with pytest.raises(ApiError, match="an object of more than"):
        list(read(body))
    assert body.tell() < 2 << 20


@pytest.mark.parametrize("chunk", [1, 7, 1 << 16])
def test_events_are_the_same_however_they_are_cut(monkeypatch, chunk):
    monkeypatch.setattr(streams, "CHUNK", chunk)
    assert list(watch_events(response("\n\n".join(map(json.dumps, ITEMS)).encode()))) == ITEMS


@pytest.mark.parametrize(("more", "kept"), [(True, [1, 2, 4, 5, 6, 7]), (False, list(range(8)))])
@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {"sort_keys": True}])
def test_only_an_addition_that_the_next_event_replaces_is_left_out(more, kept, style):
    told = "ADDED a", "MODIFIED a", "ADDED b", "ADDED c", "DELETED c", "ADDED d", "ERROR ", "ADDED e"
    pod, named = {"kind": "Pod", "apiVersion": "v1"}, {"name": "same", "namespace": "uid"}
    owned = {"ownerReferences": [{"uid": "same"}]}
    events = [
        {"type": kind, "object": pod | {"metadata": named | {"uid": uid} | owned} if uid else {"code": 410}}
        for kind, uid in (each.split(" ") for each in told)
    ]
    body = response("\n".join(json.dumps(event, **style) for event in events).encode())
    assert list(watch_events(body, lambda: more)) == [events[n] for n in kept]


@pytest.mark.parametrize(
    "fields", [{"f:spec": {}}, {"a": {"b": []}, "spec": {}}], ids=["usual", "misleading"]
)
def test_nothing_but_managed_fields_is_left_out_of_an_event(fields):
    notes = {"managedFields": ',"managedFields":[]},"spec":{'}
    meta = {"name": "a", "uid": "b", "annotations": notes, "ownerReferences": [{"uid": "c"}]}
    pod = {"kind": "Pod", "apiVersion": "v1", "metadata": meta, "spec": {"containers": []}, "status": {}}
    sent = pod | {"metadata": meta | {"managedFields": [{"fieldsV1": fields}]}}
    line = json.dumps({"type": "MODIFIED", "object": sent}, separators=(",", ":"))
    [event] = watch_events(response(line.encode()))
    assert event["object"] == (sent if "spec" in fields else pod)
