"""Generated tables and figures never replace or delete a user's files."""

from vaetext.files import get_bundled_directory
from vaetext.outputs import FIGURES_MANIFEST, read_manifest, update_figures, write_output


def test_write_output_replaces_only_unedited_generated_files(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("mine")
    write_output(path, "first")
    write_output(path, "second")
    path.write_text("edited")
    write_output(path, "third")
    contents = {file.name: file.read_text() for file in tmp_path.glob("table*")}
    assert contents == {"table.csv": "third", "table.csv.1.bak": "mine", "table.csv.2.bak": "edited"}


def test_write_output_adopts_an_equal_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("first")
    write_output(path, "first")
    write_output(path, "second")
    assert list(tmp_path.glob("table*")) == [path]


def test_update_figures_removes_only_listed_files_and_names_each(tmp_path, capsys):
    update_figures(tmp_path, {"part/stale.csv": b"old", "part/kept.csv": b"old"}, remove_stale=True)
    (tmp_path / "mine").mkdir()
    for name in ("mine/plot.png", "part/mine.csv", "part/new.csv"):
        (tmp_path / name).write_text("mine")
    contents = {"part/kept.csv": b"new", "part/new.csv": b"new"}
    update_figures(tmp_path, contents, remove_stale=False)
    assert (tmp_path / "part/stale.csv").exists()
    update_figures(tmp_path, contents, remove_stale=True)
    remaining = {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in tmp_path.glob("*/*")}
    assert remaining == contents | dict.fromkeys(["mine/plot.png", "part/mine.csv", "part/new.csv.1.bak"], b"mine")
    assert capsys.readouterr().out == f"Removed {tmp_path / 'part/stale.csv'}\n"


def test_manifest_lists_the_committed_figures():
    figures = get_bundled_directory("notebooks").parent / "figures"
    paths = [path for pattern in ("*.csv", "*.png") for path in figures.rglob(pattern)]
    assert read_manifest(figures / FIGURES_MANIFEST) == {path.relative_to(figures).as_posix() for path in paths}
