"""Make the README's picture from the demo.

xvfb-run -s "-screen 0 1600x1000x24" python docs/screenshot.py
"""

import tempfile
import time
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtWidgets import QApplication

import situlab
from situlab.plugin.frame import look_at
from situlab.plugin.launch import dock_widgets

with tempfile.TemporaryDirectory() as folder:
    work = situlab.open_section("demo", folder)
    situlab.run_method(work, situlab.Expand(distance_um=1), "expand 1 µm")
    situlab.run_method(work, situlab.Bins())
    situlab.run_recipe(work)

    viewer = napari.Viewer(title="situlab")
    viewer.window.resize(1440, 820)
    widgets = dock_widgets(viewer)
    session = widgets["Section"].session

    def wait():
        end = time.monotonic() + 1
        while time.monotonic() < end or widgets["Section"].runner.busy or session.transcripts.runner.busy:
            QApplication.processEvents()
            time.sleep(0.01)

    widgets["Section"].open(work.path)
    wait()
    widgets["Quality"].tissue.overlay.choose(None)
    widgets["Quality"].reference.setText("reference.h5ad")  # Without this computer's folders.
    markers = ("EPCAM", "LUM", "CD3D", "KRT14", "MS4A1", "CD68", "VWF")
    session.transcripts.choose([work.transcripts.genes.index(gene) for gene in markers])
    session.transcripts.set_point_size(0.9)
    widgets["Quality"].parent().raise_()
    viewer.layers.selection.active = viewer.layers["DAPI"]
    look_at(viewer, situlab.Box(200, 150, 360, 310))
    wait()
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    picture.save(Path(__file__).with_name("screenshot.jpg"), quality=85, subsampling=0)
    viewer.close()
