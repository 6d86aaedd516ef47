from click.testing import CliRunner

from tailrace import Model
from tailrace.cli import main
from tests.live.server import MODEL


def test_probe_measures_a_real_server_and_its_profile_loads(llama_url, tmp_path):
    path = tmp_path / "profile.toml"
    options = ["--base-url", llama_url, "--max-tokens", "24", "-o", str(path)]
    result = CliRunner().invoke(main, ["probe", MODEL, *options])
    assert result.exit_code == 0, result.output
    # The model is too small to obey reliably. The server passes the role on and enforces schemas.
    profile = Model(MODEL, base_url=llama_url, profile=path).target.profile
    assert (profile.system_messages, profile.opens_think_tag) == ("anywhere", False)
    assert "# schemas          work\n" in result.stdout
