from transsmap_shared.wording import Heading, Listing, Note, in_markdown, in_terminal

BLOCKS = [
    "A sentence.",
    Note(""),
    Note("A remark."),
    [],
    Listing(["Site", "Rows", ""], [["a|b", "7", "private"], ["leeds", "1,200", ""]], 1, ["About the table."]),
    Heading("Left out"),
    ["york: *down*"],
]


def test_a_terminal_keeps_notes_and_headings_beside_their_blocks_and_skips_what_is_empty():
    assert in_terminal(BLOCKS).split("\n\n") == [
        "A sentence.\nA remark.",
        "Site    Rows\na|b        7  private\nleeds  1,200\nAbout the table.",
        "Left out\n  york: *down*",
    ]


def test_markdown_has_the_same_blocks_with_their_text_kept_as_text():
    assert in_markdown("<Title>", BLOCKS).split("\n\n") == [
        r"# \<Title\>",
        "A sentence.",
        "A remark.",
        "| Site | Rows |  |\n| --- | --- | --- |\n| a\\|b | 7 | private |\n| leeds | 1,200 |  |",
        "About the table.",
        "## Left out",
        "york: \\*down\\*\n",
    ]
