"""Mirror the breast section into a Xenium bundle of any size.

python benchmarks/mirror.py ../shared/data/xenium_breast OUT --copies 3 3      # 1.7 million transcripts
python benchmarks/mirror.py ../shared/data/xenium_breast OUT --copies 10 10    # 19 million
python benchmarks/mirror.py ../shared/data/xenium_breast OUT --copies 24 23    # 103 million
"""

import argparse
import json
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile

# It divides the mirrored image's period, so only a few distinct tiles need encoding.
TILE = 1200


def halve(image):
    height, width = (side // 2 for side in image.shape)
    return image[: 2 * height, : 2 * width].reshape(height, 2, width, 2).mean(axis=(1, 3)).astype(image.dtype)


def encoded_tiles(period, shape):
    @cache
    def encode(top, left):
        tile = period.take(range(top, top + TILE), 0, mode="wrap").take(range(left, left + TILE), 1, mode="wrap")
        return bytes(imagecodecs.jpeg2k_encode(tile, reversible=True))

    for top in range(0, shape[0], TILE):
        for left in range(0, shape[1], TILE):
            yield encode(top % period.shape[0], left % period.shape[1])


def write_image(image, path, copies, pixel_um):
    """A JPEG-2000 pyramid, as the instrument writes."""
    period = np.pad(image, [(0, side) for side in image.shape], mode="symmetric")
    shape = (image.shape[0] * copies[1], image.shape[1] * copies[0])
    n_levels = 1 + ((max(shape) - 1) // 1024).bit_length()
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff:
        for level in range(n_levels):
            first = {"subifds": n_levels - 1, "metadata": {"PhysicalSizeX": pixel_um, "PhysicalSizeY": pixel_um}}
            options = {"subfiletype": 1} if level else first
            tiff.write(
                encoded_tiles(period, shape),
                shape=shape,
                dtype=image.dtype,
                tile=(TILE, TILE),
                compression="jpeg2000",
                **options,
            )
            period = halve(np.tile(period, [1 + side % 2 for side in period.shape]))
            shape = (shape[0] // 2, shape[1] // 2)


def write_transcripts(table, path, copies, size_um, variants):
    """With `variants`, each gene is split at random into that many, of which the first keeps its name."""
    rng = np.random.default_rng(0)
    genes = table["feature_name"].combine_chunks().cast(pa.string()).dictionary_encode()
    names = pa.array([f"{gene}.{n}" if n else gene for gene in genes.dictionary.to_pylist() for n in range(variants)])
    cell = table["cell_id"].to_numpy()
    cell = np.where(cell > 0, np.unique(cell, return_inverse=True)[1], -1)
    writer = None
    for row in range(copies[1]):
        parts = []
        for column in range(copies[0]):
            number = row * copies[0] + column
            columns = dict(zip(table.column_names, table.columns, strict=True))
            columns["transcript_id"] = np.arange(len(table), dtype=np.uint64) + 2**48 + number * len(table)
            columns["cell_id"] = np.where(cell > 0, cell + number * cell.max(), -1).astype(np.int32)
            columns["feature_name"] = names.take(
                genes.indices.to_numpy() * variants + rng.integers(variants, size=len(table))
            )
            for name, place, size in (("x_location", column, size_um[0]), ("y_location", row, size_um[1])):
                values = table[name].to_numpy()
                columns[name] = (place * size + (size - values if place % 2 else values)).astype(np.float32)
            parts.append(pa.table(columns))
        writer = writer or pq.ParquetWriter(path, parts[0].schema, use_dictionary=["feature_name", "cell_id"])
        writer.write_table(pa.concat_tables(parts))
    writer.close()


def mirror(source, target, copies, variants=1):
    target.mkdir(parents=True)
    manifest = json.loads((source / "experiment.xenium").read_text())
    name, pixel_um = manifest["images"]["morphology_mip_filepath"], manifest["pixel_size"]
    image = tifffile.imread(source / name)
    size_um = (image.shape[1] * pixel_um, image.shape[0] * pixel_um)
    write_transcripts(
        pq.read_table(source / "transcripts.parquet"), target / "transcripts.parquet", copies, size_um, variants
    )
    write_image(image, target / name, copies, pixel_um)
    (target / "experiment.xenium").write_text(json.dumps(manifest))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--copies", type=int, nargs=2, default=(3, 3), metavar=("ACROSS", "DOWN"))
    parser.add_argument("--variants", type=int, default=1, help="16 gives a panel of 5,008 genes")
    arguments = parser.parse_args()
    mirror(arguments.source, arguments.target, arguments.copies, arguments.variants)
