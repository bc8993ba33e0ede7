"""`railyard setup` on slurm.conf files as sites write them."""

import pytest

from rig.programs import BUILD, railyard

OURS = BUILD / "lib" / "railyard"
HEAD = "ClusterName=Alpha\nSlurmctldHost=head\n"


def instructions(folder, slurm_conf, status=0, **files):
    (folder / "slurm.conf").write_text(slurm_conf)
    for name, text in files.items():
        (folder / f"{name}.conf").write_text(text)
    done = railyard("setup", "--slurm-conf", folder / "slurm.conf", status=status)
    return done.stdout + done.stderr


def test_a_plain_site_gets_every_line(tmp_path):
    text = instructions(tmp_path, HEAD + "PluginDir=/opt/slurm\nNodeName=g[1-4]\nNodeName=cpu1\n")
    assert f"Replace {tmp_path}/slurm.conf:3 with:\n    PluginDir={OURS}/slurm:/opt/slurm\n" in text
    for line in ("SelectType=select/cons_tres", "TopologyPlugin=topology/tree"):
        assert f"Add to {tmp_path}/slurm.conf:\n    {line}\n" in text
    assert f"plugstack.conf:\n    optional {OURS}/spank_railyard.so\n" in text
    assert "railyard.conf:\n    Mode=shadow\n" in text
    assert "railyard export --format tree --nodes 'g[1-4],cpu1'" in text


def test_includes_continuations_comments_and_case_are_read_as_slurm_reads_them(tmp_path):
    text = instructions(
        tmp_path,
        HEAD + "#PluginDir=/old\nINCLUDE %c.conf # ours\nnodename=DEFAULT CPUs=4\n",
        alpha='\r\nplugindir = \\\r\n"/opt/slurm" # here\r\nSelectType=select/cons_tres\r\n',
    )
    assert f'{tmp_path}/alpha.conf:2 with:\n    plugindir = "{OURS}/slurm:/opt/slurm"\n' in text
    assert "SelectType" not in text
    assert "DEFAULT" not in text
    assert f"{tmp_path}/alpha.conf:3 with:\n    # " in text


def test_two_keys_on_one_line_both_survive(tmp_path):
    text = instructions(tmp_path, HEAD + "PluginDir=/p SelectType=select/cons_res MinJobAge=5\n")
    assert f"    PluginDir={OURS}/slurm:/p SelectType=select/cons_tres MinJobAge=5\n" in text


def test_a_required_spank_plugin_is_made_optional_in_the_file_that_names_it(tmp_path):
    text = instructions(
        tmp_path,
        HEAD + "PluginDir=/p\n",
        plugstack=f"include {tmp_path}/spank*.conf\n",
        spank1="required /x/spank_railyard.so conf=/y\n",
    )
    assert "spank1.conf:1 with:\n    optional /x/spank_railyard.so conf=/y\n" in text


def test_a_finished_site_needs_nothing(tmp_path):
    lines = f"PluginDir={OURS}/slurm:/p\nSelectType=select/cons_tres\n"
    text = instructions(
        tmp_path,
        HEAD + lines + "TopologyPlugin=topology/tree\n",
        plugstack=f"optional {OURS}/spank_railyard.so\n",
        topology="SwitchName=s Nodes=n1\n",
    )
    assert text.startswith("Slurm's files need no change")


@pytest.mark.parametrize(
    ("railyard_conf", "step"),
    [
        ("StateDir=/x\n", "Add to {}/railyard.conf:"),
        ("# first\nmode = on\n", "Replace {}/railyard.conf:2 with:"),
        ("Mode=off\n", "Replace {}/railyard.conf:1 with:"),
        ("Mode=Shadow\n", None),
    ],
)
def test_the_first_step_is_shadow_mode(tmp_path, railyard_conf, step):
    text = instructions(tmp_path, HEAD + "PluginDir=/p\n", railyard=railyard_conf)
    if step:
        assert text.startswith(f"1. {step.format(tmp_path)}\n    Mode=shadow\n")
    else:
        assert "Mode=shadow" not in text


@pytest.mark.parametrize(
    ("plugins", "was_linear"), [(("linear", "cons_res"), True), (("linear", "cons_tres"), False)]
)
def test_slurms_default_select_type_follows_its_version(tmp_path, plugins, was_linear):
    for plugin in plugins:
        (tmp_path / f"select_{plugin}.so").touch()
    text = instructions(tmp_path, HEAD + f"PluginDir={tmp_path}\nPartitionName=p Nodes=ALL\n")
    assert ("PartitionName=p Nodes=ALL OverSubscribe=EXCLUSIVE" in text) == was_linear
    assert ("running jobs go on" in text) != was_linear


@pytest.mark.parametrize(
    ("line", "topology"),
    [
        ("TopologyPlugin=topology/block", "BlockName=rack1 Nodes=n1\n"),
        ("TopologyPlugin=topology/ring", "RingName=r Nodes=n1\n"),
        ("", "BlockName=rack1 Nodes=n1\n"),
        ("MaxNodeCount=100", ""),
    ],
)
def test_no_tree_is_advised_over_blocks_or_for_dynamic_nodes(tmp_path, line, topology):
    text = instructions(tmp_path, HEAD + f"PluginDir=/p\n{line}\n", topology=topology)
    assert "topology" not in text.replace(str(tmp_path), "").lower()


def test_each_prolog_that_lacks_the_guard_or_cannot_be_seen_is_named(tmp_path):
    (tmp_path / "1.sh").write_text('[ "$SLURM_JOB_ID" -lt 4294901760 ] || exit 0\n')
    (tmp_path / "2.sh").write_text("nvidia-smi --gpu-reset\n")
    text = instructions(tmp_path, HEAD + "PluginDir=/p\nProlog=*.sh\nProlog=/only/on/nodes\n")
    assert f"2. On every node, begin the Prolog {tmp_path}/2.sh, /only/on/nodes with:" in text


def test_a_replaced_line_keeps_its_text(tmp_path):
    text = instructions(tmp_path, HEAD + "PluginDir=/opt/größe\\#2\tMinJobAge=5\n")
    assert f"    PluginDir={OURS}/slurm:/opt/größe\\#2 MinJobAge=5\n" in text


@pytest.mark.parametrize(
    ("slurm_conf", "cause"),
    [
        (HEAD + "PluginDir=/p\nSelectType=select/cray_aries\n", "slurm.conf:4: Railyard works"),
        ("", "not a slurm.conf"),
        (HEAD + "Include gone.conf\n", "slurm.conf:3: cannot include"),
        (HEAD + "Include slurm.conf\n", "does a file include itself"),
        (HEAD + "NodeName=n[4-\n", "slurm.conf:3: bad host list"),
    ],
)
def test_bad_input_is_named(tmp_path, slurm_conf, cause):
    assert cause in instructions(tmp_path, slurm_conf, status=2)
