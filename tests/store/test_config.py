import pytest

from launchcheck.model.errors import InputError
from launchcheck.model.option_values import size_bytes
from launchcheck.store import config
from launchcheck.workflows.steps.options import read_options
from tests.support.needs import ROOT


def test_each_source_beats_the_one_before(job, monkeypatch):
    monkeypatch.setattr(config, "SITE_FILE", str(job.folder / "site.toml"))
    flags, env, cwd = {}, dict(job.env), job.write("project/deep/x", "").parent
    sources = [
        lambda: job.write("site.toml", "timeout = 1\nignore = ['gpu-busy']"),
        lambda: job.write("home/.config/launchcheck/config.toml", "timeout = 2"),
        lambda: job.write("project/launchcheck.toml", "timeout = 3"),
        lambda: flags.update(config=job.write("chosen.toml", "timeout = 4")),
        lambda: env.update(LAUNCHCHECK_TIMEOUT="5"),
        lambda: flags.update(timeout="6", ignore="port-in-use"),
    ]
    for expected, add in enumerate(sources, 1):
        add()
        assert read_options(flags, env, str(cwd)).timeout == expected
    assert read_options(flags, env, str(cwd)).ignore == ("gpu-busy", "port-in-use")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it(job, encoding):
    text = "\r\n# café\r\nEngine = 'Direct'\r\n\r\nGPU_Memory = '2 GiB'\r\nwarn-only = true\r\n"
    (job.folder / "launchcheck.toml").write_bytes(text.encode(encoding))
    settings = read_options({}, job.env, str(job.folder))
    assert (settings.engine, settings.gpu_memory, settings.warn_only) == ("direct", 2**31, True)


@pytest.mark.parametrize(
    "text",
    ["timeout = -1", "timeout = true", "timout = 3", "level = 3", "ignore = [1]", "output = []", "a = " + "[" * 9999],
)
def test_a_bad_file_is_named(job, text):
    job.write("launchcheck.toml", text)
    with pytest.raises(InputError, match=r"launchcheck\.toml|finding code"):
        read_options({}, job.env, str(job.folder))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("40GiB", 40 * 2**30), ("40g", 40 * 2**30), ("1.5 GB", 1_500_000_000), ("512Mi", 2**29), (2**30, 2**30)],
)
def test_sizes(text, expected):
    assert size_bytes(text) == expected


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_every_profile_loads(job, path):
    assert read_options({"config": path}, job.env, str(job.folder)) != read_options({}, job.env, str(job.folder))
