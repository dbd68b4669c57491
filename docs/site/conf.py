"""Sphinx's configuration. `__main__.py` stages the source directory."""

project = html_title = "vaetext"
author = "The vaetext authors"
extensions = ["myst_nb"]
source_suffix = {".md": "myst-nb", ".ipynb": "myst-nb"}
suppress_warnings = [
    "toc.not_included",  # a README under data/ is reached only through links
    "misc.highlighting_failure",  # a code block that Pygments cannot parse stays plain
]

nb_execution_mode = "off"
myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_digits = False  # so that "$5 or $6" is text
myst_heading_anchors = 4
smartquotes = False  # it would turn --flag into a dash

myst_update_mathjax = False
mathjax_path = "tex-svg-full.js"
# Only the parsed equations are typeset, never a cell's output. The menu would load files that the site lacks.
mathjax3_config = {"startup": {"elements": [".math"]}, "options": {"enableMenu": False}}

html_theme = "sphinx_book_theme"
html_theme_options = {
    "use_download_button": False,
    "use_fullscreen_button": False,
    "navbar_persistent": [],  # otherwise an extra header repeats the sidebar's search field
    "footer_content_items": ["extra-footer.html"],
    "extra_footer": "vaetext is under the MIT licence. MathJax, under the Apache 2.0 licence, typesets the equations.",
}
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = [("walk.js", {"defer": "defer"})]
html_favicon = "static/favicon.svg"
html_copy_source = False
html_use_index = False
