import re
import shlex


def test_the_demo_runs_and_so_do_the_commands_it_suggests(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = cli("demo").out
    assert "The data is synthetic" in output
    runs = re.findall(r"^(\d) .* (\d\.\d+)$", output, re.MULTILINE)
    everyone = re.search(r"alert on everyone .* (\d\.\d+)$", output, re.MULTILINE)[1]
    assert [number for number, _ in runs] == list("01234")
    assert all(float(f_latency) > float(everyone) for _, f_latency in runs)
    for line in output.partition("Next:\n")[2].splitlines():
        assert cli(*shlex.split(line)[1:]).code == 0
    assert (tmp_path / "erisk-demo" / "report.html").stat().st_size > 10_000
    assert "is not empty" in cli("demo", "--dir", "erisk-demo").err


def test_a_wheel_has_every_module_and_finds_its_line_ups_and_pages(shell, root, empty_db, tmp_path):
    def modules(folder):
        return {path.relative_to(folder) for path in folder.glob("erisk_client/**/*.py")}

    shell(f"python -m build --wheel --no-isolation -o dist {root}")
    shell("python -m zipfile -e dist/* site")
    site = tmp_path / "site"
    assert modules(site) == modules(root)
    code = (
        "from erisk_client.lineup import parse; parse.read_lineup('quick'); print(parse.__file__)"
    )
    assert shell(f'python -c "{code}"', PYTHONPATH=str(site)).stdout.startswith(str(site))
    shell(f"erisk report --db {empty_db} --out report.html", PYTHONPATH=str(site))
