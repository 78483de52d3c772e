import numpy as np
import pandas as pd
import pytest
from helpers import f1, open_table, points_of, scatter, truth_of, write_image

import situlab
from situlab import Assign


def discs(folder, cells, **options):
    """Open a section of round cells, given as (x, y, z, radius, genes, nucleus radius); and each transcript's cell."""
    rng, parts = np.random.default_rng(0), []
    for number, (x, y, z, radius, genes, nucleus_um) in enumerate(cells, 1):
        n = int(2 * np.pi * radius**2)
        r, angle = radius * np.sqrt(rng.random(n)), rng.uniform(0, 2 * np.pi, n)
        part = {"x_um": x + r * np.cos(angle), "y_um": y + r * np.sin(angle), "z_um": rng.uniform(*z, n)}
        parts.append(
            pd.DataFrame(
                part | {"gene": rng.choice(list(genes), n), "truth": number, "overlaps_nucleus": r < nucleus_um}
            )
        )
    table = pd.concat(parts, ignore_index=True)
    work = open_table(folder, table.assign(cell_id=table.truth.where(table.overlaps_nucleus, -1)), **options)
    return work, table.truth.to_numpy()[points_of(work).id]


def lattice(unit):
    """25 copies of some cells, 45 µm apart."""
    return [(x + 45 * i + 20, y + 45 * j + 20, *rest) for i in range(5) for j in range(5) for x, y, *rest in unit]


def test_it_beats_every_expansion_on_simulated_tissue(work, tissue):
    truth = truth_of(work, tissue)
    expansions = [
        f1(situlab.run_method(work, situlab.Expand(distance_um=um), str(um)).labels(), truth) for um in (2, 3, 5, 10)
    ]
    assert f1(work["assign"].labels(), truth) > max(*expansions, 0.9) + 0.02


def test_genes_give_a_large_cell_what_is_nearer_to_a_small_one_s_nucleus(tmp_path):
    work, truth = discs(tmp_path, lattice([(0, 0, (0, 5), 10, "ABC", 2), (13, 0, (0, 5), 3, "XYZ", 2)]))
    assert f1(situlab.run_method(work, Assign()).labels(), truth) > 0.97
    assert f1(situlab.run_method(work, situlab.Expand(distance_um=10)).labels(), truth) < 0.93


def test_z_tells_apart_cells_of_one_type_that_lie_on_each_other(tmp_path):
    work, truth = discs(tmp_path, lattice([(0, 0, (0, 3), 6, "ABC", 2), (6, 0, (3, 6), 6, "ABC", 2)]))
    with_z, without = (f1(situlab.run_method(work, Assign(use_z=z), str(z)).labels(), truth) for z in (True, False))
    assert with_z > 0.93 > 0.88 > without


def test_a_cell_is_added_and_marked_only_where_there_is_one(tmp_path):
    work, truth = discs(
        tmp_path, lattice([(0, 0, (0, 5), 6, "ABC", 3), (11, 0, (0, 5), 5, "XYZ", 0), (0, 20, (0, 5), 7, "XYZ", 3)])
    )
    cells = situlab.run_method(work, Assign())
    assert (cells.n_cells, np.sum(cells.table["has_nucleus"])) == (75, 50)
    assert f1(cells.labels(), truth) > 0.97
    assert situlab.run_method(work, Assign(add_cells=False), "plain").n_cells == 50


def test_even_noise_makes_no_cells(tmp_path):
    work = open_table(tmp_path, scatter(15_000, size=(300, 250)))
    assert situlab.run_method(work, Assign(nuclei="none")).assigned_fraction < 0.01


def test_it_finds_cells_with_no_image_or_prior(work, tissue):
    assert f1(situlab.run_method(work, Assign(nuclei="none"), "free").labels(), truth_of(work, tissue)) > 0.75


def test_full_trust_keeps_every_nucleus_whole(work):
    nuclei = work["vendor-nuclei"].labels()
    inside = nuclei > 0
    assert f1(situlab.run_method(work, Assign(prior_confidence=1), "firm").labels()[inside], nuclei[inside]) == 1
    assert f1(work["assign"].labels()[inside], nuclei[inside]) < 1


def test_a_higher_confidence_assigns_fewer_and_more_rightly(work, tissue):
    truth, strict = truth_of(work, tissue), situlab.run_method(work, Assign(min_confidence=0.9), "strict").labels()
    loose = work["assign"].labels()
    assert 0.5 < (strict > 0).mean() < (loose > 0).mean()
    assert f1(strict[strict > 0], truth[strict > 0]) > f1(loose[loose > 0], truth[loose > 0]) + 0.01


def test_a_membrane_stain_or_masks_place_a_border_that_nothing_else_shows(tmp_path):
    # Like cells fill strips that are 16 and 8 µm wide in turn, with their nuclei 12 µm apart.
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 144, 20_000), rng.uniform(0, 120, 20_000)
    column, row = 2 * (x // 24) + (x % 24 >= 15), y // 12
    truth = (row * 12 + column + 1).astype(int)
    nuclear = np.hypot(x - (12 * column + 6), y - (12 * row + 6)) < 2.2
    table = pd.DataFrame(
        {"x_um": x, "y_um": y, "gene": rng.choice(list("ABC"), len(x)), "cell_id": truth, "overlaps_nucleus": nuclear}
    )
    py, px = (np.indices((240, 288)) + 0.5) / 2
    lines = (np.abs(px % 24 - 15) < 0.5) | (np.abs((px + 12) % 24 - 12) < 0.5) | (np.abs((py + 6) % 12 - 6) < 0.5)
    image = write_image(
        tmp_path / "a.tif", np.stack([0 * lines, 20 + 200 * lines]).astype(np.uint8), 0.5, ["DAPI", "wall"], "CYX"
    )
    work = open_table(tmp_path, table, image=image)
    methods = {"plain": Assign(), "stain": Assign(membrane="wall"), "masks": Assign(masks="vendor")}
    found = {
        name: f1(situlab.run_method(work, m, name).labels(), truth[points_of(work).id]) for name, m in methods.items()
    }
    assert min(found["stain"], found["masks"]) > found["plain"] + 0.05


@pytest.mark.parametrize("n_genes", [30, 5000])
def test_small_and_large_panels(tissue, tmp_path, n_genes):
    table = pd.read_parquet(tissue / "transcripts.parquet")
    code = pd.factorize(table.feature_name)[0] * 80 + np.random.default_rng(0).integers(80, size=len(table))
    work = open_table(
        tmp_path, table.assign(feature_name=(code % 5000 if n_genes > 100 else code // 80 % 30).astype(str))
    )
    assert len(work.transcripts.genes) > 0.9 * n_genes
    assert f1(situlab.run_method(work, Assign()).labels(), truth_of(work, tissue)) > 0.92


@pytest.mark.parametrize("n", [1, 3, 40])
@pytest.mark.parametrize("nuclei", [None, "none"])
def test_a_handful_of_transcripts_is_no_fault(tmp_path, n, nuclei):
    work = open_table(
        tmp_path, scatter(n, size=(4, 4)).assign(cell_id=7, overlaps_nucleus=1, z_location=np.arange(n) % 2)
    )
    cells = situlab.run_method(work, Assign(nuclei=nuclei))
    assert len(cells.labels()) == n
    # A lone transcript, or a few with no nucleus, may as well be background.
    assert cells.n_cells in ((1,) if nuclei is None and n > 1 else (0, 1))


def test_without_nuclei_or_an_image_it_asks_and_does_not_swap_the_model(tmp_path):
    with pytest.raises(situlab.SitulabError, match="--nuclei none"):
        situlab.run_method(open_table(tmp_path, scatter()), Assign())
