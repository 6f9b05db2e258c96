"""Takes a set through all that must follow its placement: merging, verifying, reading in place and restoring."""

import h5py
from package import h5stitch
from support import assert_same, read, run


def layout_file(folder, text):
    (folder / "layout.toml").write_text("version = 1\n" + text)
    return folder / "layout.toml"


def flags_for(options):
    pairs = (("--" + name.replace("_", "-"), value) for name, value in options.items())
    return [word for flag, value in pairs for word in ([flag] if value is True else [flag, value])]


def check_placement(parts, expected, **options):
    """Returns the merged file. `expected` has the datasets that matter, by path."""
    out, flags = parts[0].parent / "merged.h5", flags_for(options)
    with h5stitch.open(parts, **options) as unmerged:
        for name, array in expected.items():
            assert_same(unmerged[name][()], array)
            if array.ndim:
                assert_same(unmerged[name][1::2], array[1::2])
    run("inspect", *parts, *flags, "--svg", out.with_suffix(".svg"))
    originals = [part.read_bytes() for part in parts]
    run("merge", *parts, "-o", out, *flags, "--expect-parts", len(parts), "--delete-inputs", "--finished")
    assert not any(part.exists() for part in parts)
    for name, array in expected.items():
        assert_same(read(out, name), array)
    run("restore", out)
    assert [part.read_bytes() for part in parts] == originals
    run("verify", out, *parts)
    return out


def objects(path):
    names = set()
    with h5py.File(path) as file:
        file.visit(names.add)
    return names
