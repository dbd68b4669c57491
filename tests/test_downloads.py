"""Downloads, against a server on the loopback interface."""

import hashlib
import os
import re
import stat
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from vaetext.corpora import corpus, download, samples, sources
from vaetext.corpora.download import RemoteFile

PAGE = b"<!DOCTYPE html>\n<html><body>This site has moved.</body></html>\n"


class Handler(BaseHTTPRequestHandler):
    """The first part of the path selects the response, and the second names a file."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, mode, name = self.path.split("/")
        if "-then-" in mode:  # the first request for each file fails
            mode = mode.split("-then-")[self.server.requests.count(self.path) > 1]
        complete = (self.server.directory / name).read_bytes()
        truncated = complete[: complete.index(b"\n", len(complete) // 2) - 8]
        body = {"complete": complete, "truncated": truncated, "broken": truncated, "empty": b""}.get(mode, PAGE)
        self.send_response(int(mode) if mode.isdigit() else 200)
        self.send_header("Content-Length", str(len(complete if mode == "broken" else body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.delenv("VAETEXT_DATA", raising=False)
    monkeypatch.setenv("VAETEXT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "MIRRORS", {})
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.directory, server.requests = tmp_path, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def serve_corpus(server, name, *modes):
    """Make the server the only source of a corpus. Like the official files, Wiki has no checksums."""
    samples.write_sample(name, server.directory)
    paths = sources.find_split_paths(name, server.directory)
    checksums = [None if name == "wiki" else hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
    address = f"http://127.0.0.1:{server.server_port}"
    download.MIRRORS[name] = [
        [
            RemoteFile(path.name, f"{address}/{mode}/{path.name}", digest)
            for path, digest in zip(paths, checksums, strict=True)
        ]
        for mode in modes
    ]
    return paths


@pytest.mark.parametrize("name", ["cbt", "wiki"])
def test_corpus_is_downloaded_once(server, name):
    paths = serve_corpus(server, name, "complete")
    for _ in range(2):
        directory = download.download_corpus(name)
    assert [(directory / path.name).read_bytes() for path in paths] == [path.read_bytes() for path in paths]
    assert len(server.requests) == 3


def test_failed_mirror_falls_back_to_the_next(server):
    serve_corpus(server, "dailydialog", "404", "complete")
    assert len(download.download_corpus("dailydialog").joinpath("test.zip").read_bytes()) > 1000
    assert server.requests[:2] == ["/404/train.zip", "/complete/train.zip"]


@pytest.mark.parametrize("name", ["cbt", "wiki"])
@pytest.mark.parametrize("mode", ["403", "404", "503", "html", "truncated", "broken", "empty"])
def test_failed_download_keeps_no_file_and_names_the_directory(server, name, mode):
    paths = serve_corpus(server, name, mode)
    directory = sources.get_cache_directory() / "downloads" / name
    with pytest.raises(OSError, match=f"by hand and put it in {re.escape(str(directory))}"):
        corpus(name)
    assert not [path for path in sources.get_cache_directory().rglob("*") if path.is_file()]
    for path in paths:
        path.rename(directory / path.name)
    assert download.download_corpus(name) == directory
    assert len(server.requests) == (1 + download.RETRY_COUNT if mode in ("503", "broken") else 1)


@pytest.mark.parametrize("failure", ["503", "429", "broken"])
def test_download_retries_after_transient_failure(server, failure):
    paths = serve_corpus(server, "cbt", f"{failure}-then-complete")
    directory = download.download_corpus("cbt")
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == {p.name: p.read_bytes() for p in paths}


@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_downloaded_files_follow_the_umask(server, umask):
    serve_corpus(server, "cbt", "complete")
    previous_umask = os.umask(umask)
    try:
        directory = download.download_corpus("cbt")
    finally:
        os.umask(previous_umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o666 & ~umask}


@pytest.mark.parametrize("is_terminal", [True, False])
def test_download_shows_progress_bar_only_on_a_terminal(server, is_terminal, capsys, monkeypatch):
    serve_corpus(server, "cbt", "complete")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    download.download_corpus("cbt")
    assert ("100%" in capsys.readouterr().err) == is_terminal


def test_dailydialog_tries_the_mirror_first():
    assert download.MIRRORS["dailydialog"][0][0].url.startswith(download.DAILYDIALOG_MIRROR)


def test_manually_copied_file_is_verified(server):
    serve_corpus(server, "cbt", "complete")
    (download.download_corpus("cbt") / "cbt_test.txt").write_bytes(PAGE)
    (sources.get_cache_directory() / "downloads/cbt/cbt_valid.txt").unlink()  # an incomplete set is verified too
    with pytest.raises(ValueError, match=r"SHA-256 mismatch .* replace .*cbt_test\.txt"):
        download.download_corpus("cbt")


def test_small_corpora_never_download(server):
    serve_corpus(server, "snli", "complete")
    assert len(corpus("snli", small=True).train) > 1000
    assert server.requests == []


def test_mirror_file_names_match_the_readers():
    for name, mirrors in download.MIRRORS.items():
        for mirror in mirrors:
            for split in sources.SPLITS:
                assert {remote.name for remote in mirror} & set(sources.get_file_names(name, split))
