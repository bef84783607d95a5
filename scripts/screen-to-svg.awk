# Draws the output of `tmux capture-pane -e -p` as SVG. Set columns and rows, and LC_ALL=C.

BEGIN {
    cell = 8.4; height = 18; margin = 12
    paper = "#1b1e24"; ink = "#d8dee9"
    split("#f47067 #6bc46d #daaa3f #6cb6ff #dcbdfb #56d4dd", palette, " ")
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\"", \
        columns * cell + 2 * margin, rows * height + 2 * margin
    print " font-family=\"ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace\" font-size=\"14\">"
    print "<title>safebox review</title>"
    print "<rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"" paper "\"/>"
}

function restyle(parameters,    codes, count, i, code) {
    count = split(parameters == "" ? "0" : parameters, codes, ";")
    for (i = 1; i <= count; i++) {
        code = codes[i] + 0
        if (code == 0) bold = faint = inverse = color = 0
        else if (code == 1) bold = 1
        else if (code == 2) faint = 1
        else if (code == 7) inverse = 1
        else if (code == 39) color = 0
        else if (code == 38) color = codes[i += 2] + 0
        else if (code >= 31 && code <= 36) color = code - 30
    }
}

# Each word is placed and stretched by itself, so the grid holds in any font.
function draw(text,    fill, top, word) {
    fill = color ? palette[color] : ink
    top = margin + (NR - 1) * height
    if (inverse && text != "") {
        printf "<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>\n", \
            margin + column * cell, top, width(text) * cell, height, fill
        fill = paper
    }
    while (match(text, /[^ ]+( [^ ]+)*/)) {
        column += RSTART - 1
        word = substr(text, RSTART, RLENGTH)
        text = substr(text, RSTART + RLENGTH)
        printf "<text x=\"%.1f\" y=\"%d\" textLength=\"%.1f\" fill=\"%s\"%s%s>%s</text>\n", \
            margin + column * cell, top + 14, width(word) * cell, fill, \
            bold ? " font-weight=\"bold\"" : "", faint ? " opacity=\"0.55\"" : "", escaped(word)
        column += width(word)
    }
    column += length(text)
}

# Continuation bytes of UTF-8 take no column.
function width(text) {
    gsub(/[\200-\277]/, "", text)
    return length(text)
}

function escaped(text) {
    gsub(/&/, "\\&amp;", text)
    gsub(/</, "\\&lt;", text)
    return text
}

{
    column = 0
    rest = $0
    while (match(rest, /\033\[[0-9;]*m/)) {
        before = substr(rest, 1, RSTART - 1)
        parameters = substr(rest, RSTART + 2, RLENGTH - 3)
        rest = substr(rest, RSTART + RLENGTH)
        draw(before)
        restyle(parameters)
    }
    draw(rest)
}

END { print "</svg>" }
