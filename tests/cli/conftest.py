import pytest

from kernelrs.cli import main


@pytest.fixture
def kernelrs(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        capsys.readouterr()
        try:
            actual = main(line.split())
        except SystemExit as stop:
            actual = stop.code
        printed = capsys.readouterr()
        assert actual == code, printed.err
        return printed

    return run
