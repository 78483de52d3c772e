import gzip

import numpy as np
import pytest

from situlab import SitulabError
from situlab.readers.type_means import read_type_means

GENES = ["7-Sep", "EPCAM", "LUM", "NA"]
CLEAN = "gene,T cell,1\nNA,0.5,0\nEPCAM,2,3.25\nOTHER,1,1\n7-Sep,0,7\n"
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs, a mark and Windows line ends": "\ufeff" + CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "a title and empty rows": "Means of my atlas\n\n" + CLEAN.replace("\nEP", "\n,,\n\nEP") + "\n",
    "no cell above the names": CLEAN.removeprefix("gene,"),
    "an index column": ",gene,T cell,1\n0,NA,0.5,0\n1,EPCAM,2,3.25\n2,7-Sep,0,7\n",
    "genes in the middle, and remarks": "T cell,gene,1,note\n0.5,NA,0,a\n2,EPCAM,3.25,\n0,7-Sep,7,b\n",
    "genes as columns": "type,NA,EPCAM,OTHER,7-Sep\nT cell,0.5,2,1,0\n1,0,3.25,1,7\n",
    "genes as columns after an index": ",type,NA,EPCAM,7-Sep\n0,T cell,0.5,2,0\n1,1,0,3.25,7\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("ending", ["csv", "csv.gz"])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, ending):
    (path := tmp_path / f"m.{ending}").write_bytes(gzip.compress(text.encode()) if "gz" in ending else text.encode())
    found = read_type_means(path, GENES)
    assert (found.types, found.genes.tolist()) == (["T cell", "1"], [0, 1, 3])
    assert np.array_equal(found.means, [[0, 2, 0.5], [7, 3.25, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3.25", "-1"), "'-1' for EPCAM"),
        (CLEAN.replace("3.25", ""), "'' for EPCAM"),
        (CLEAN + "NA,1,1\n", "gene 'NA' twice"),
        (CLEAN.replace("EPCAM", "ENSG00000119888"), "no row or column with 3"),
        (CLEAN.partition("\n")[2] + "LUM,1,2\n", "header"),
        ("", "empty"),
    ],
)
def test_a_bad_table_says_what_is_wrong(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(SitulabError, match=message):
        read_type_means(tmp_path / "m.csv", GENES)
