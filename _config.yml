title: Which records does a model expose?
author: The mia contributors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [.venv, _build, downloads, generated]
bibtex_bibfiles: [book/references.bib]

# `mia book` executes the notebooks itself, with papermill.
execute:
  execute_notebooks: "off"

# Pages that run a notebook with other parameters than its own.
mia_pages:
  benchmark:
    title: "A live run: digits"
    parameters: {save: false}
  benchmark-diabetes:
    title: "A live run: diabetes"
    notebook: benchmark
    parameters: {setting: diabetes, save: false}

parse:
  myst_enable_extensions: [amsmath, colon_fence, dollarmath]

html:
  extra_footer: >-
    An independent companion to the paper by Valentin Dorseuil, Jamal Atif and Olivier Cappé,
    who have not reviewed or endorsed it.

launch_buttons:
  notebook_interface: ""

latex:
  latex_engine: xelatex
  use_jupyterbook_latex: false
  latex_documents:
    targetname: book.tex

sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx_proof
    - sphinx-mathjax-offline
  local_extensions:
    book_support: book/_extensions
  config:
    autodoc_typehints: none
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    html_copy_source: false
    html_css_files: [book.css]
    html_js_files: [tradeoff.js]
    html_static_path: [book/_static]
    html_theme_options:
      use_download_button: false
      use_fullscreen_button: false
      home_page_in_toc: true
      navbar_persistent: []
    myst_heading_anchors: 3
    napoleon_use_ivar: true
    napoleon_use_param: false
    napoleon_use_rtype: false
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    nitpick_ignore_regex: [["py:.*", ".*"]]
    latex_domain_indices: false
    latex_use_xindy: false
    latex_toplevel_sectioning: chapter
    latex_elements:
      papersize: a4paper
      extraclassoptions: openany,oneside
      figure_align: H
      makeindex: ""
      fncychap: ""
      fvset: \fvset{fontsize=\footnotesize}
      tableofcontents: \renewcommand{\contentsname}{Contents}\sphinxtableofcontents\chapter*{Introduction}\markboth{}{}
      printindex: ""
      preamble: |
        \usepackage{caption}
        \captionsetup{labelformat=empty, font=small, justification=raggedright}
        \usepackage{etoolbox}
        \AtBeginEnvironment{tabular}{\footnotesize}
        \AtBeginEnvironment{longtable}{\footnotesize}
        \AtBeginEnvironment{tabulary}{\footnotesize}
        \setlength{\tabcolsep}{3pt}
        % Keeps a caption on the page of its table.
        \preto\sphinxattablestart{\Needspace*{15\baselineskip}}
        \setcounter{tocdepth}{0}
