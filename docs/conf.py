import doctest

import aicext

project = "aicext"
release = aicext.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.doctest", "numpydoc", "matplotlib.sphinxext.plot_directive"]
exclude_patterns = ["_build"]
default_role = "code"
html_show_copyright = False
html_theme = "pydata_sphinx_theme"
html_title = "aicext"
# The manual is one flat list of pages, so the sidebar shows them all and the header none.
html_theme_options = {"navbar_center": [], "secondary_sidebar_items": ["page-toc"]}
html_sidebars = {"**": ["globaltoc.html"]}

autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False

doctest_default_flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
doctest_global_setup = """
import pandas as pd
from aicext import *
pd.set_option("display.width", 120, "display.max_columns", 20, "display.max_colwidth", 70)
"""

plot_formats = [("png", 100)]
plot_html_show_formats = plot_html_show_source_link = False
plot_rcparams = {"savefig.bbox": "tight"}
