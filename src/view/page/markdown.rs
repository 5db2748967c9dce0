//! Markdown as a tree of harmless elements. HTML stays text, and an image becomes a link.

use pulldown_cmark::{Event, Options, Parser, Tag, TextMergeStream};
use url::Url;

use super::prose;
use crate::protocol::page::{PageElement, PageNode};
use crate::text::Revealed;

/// Elements below this depth give up their children to their parent, so that no stack overflows.
const MAX_DEPTH: usize = 24;
/// A longer text would make more elements than a page can draw, so it is shown as it was written.
const MAX_BYTES: usize = 256 << 10;

fn element(tag: &'static str, children: Vec<PageNode>) -> PageElement {
    PageElement { tag, children, ..PageElement::default() }
}

fn around(tag: &'static str, text: Revealed) -> PageNode {
    PageNode::Element(element(tag, vec![PageNode::Text(text)]))
}

pub fn parse(raw: &str) -> Vec<PageNode> {
    if raw.len() > MAX_BYTES {
        return vec![around("pre", prose(raw))];
    }
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut root, mut open, mut too_deep) = (Vec::new(), Vec::<PageElement>::new(), 0);
    for event in TextMergeStream::new(Parser::new_ext(raw, options)) {
        let node = match event {
            Event::Start(_) if open.len() == MAX_DEPTH => {
                too_deep += 1;
                continue;
            }
            Event::End(_) if too_deep > 0 => {
                too_deep -= 1;
                continue;
            }
            Event::Start(tag) => {
                open.push(opened_by(&tag, open.last()));
                continue;
            }
            Event::End(_) => match open.pop() {
                Some(head) if head.tag == "thead" => {
                    let row = PageNode::Element(element("tr", head.children));
                    PageNode::Element(element("thead", vec![row]))
                }
                closed => PageNode::Element(closed.unwrap_or_default()),
            },
            Event::Code(code) => around("code", words(&code)),
            Event::SoftBreak | Event::HardBreak => PageNode::Element(element("br", vec![])),
            Event::Rule => PageNode::Element(element("hr", vec![])),
            Event::TaskListMarker(done) => PageNode::Text(if done { "☑ " } else { "☐ " }.into()),
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => PageNode::Text(words(&text)),
        };
        open.last_mut().map_or(&mut root, |parent| &mut parent.children).push(node);
    }
    root
}

/// A piece of a line keeps the space that parts it from the next piece.
fn words(raw: &str) -> Revealed {
    let space = if raw.ends_with(' ') { " " } else { "" };
    Revealed::already(format!("{}{space}", prose(raw)))
}

fn opened_by(tag: &Tag, parent: Option<&PageElement>) -> PageElement {
    let name = match tag {
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
            return match Url::parse(dest_url)
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"))
            {
                Some(url) => PageElement { href: Some(url.into()), ..element("a", vec![]) },
                None => element("span", vec![]),
            };
        }
        Tag::List(Some(start)) => {
            return PageElement { start: Some(*start), ..element("ol", vec![]) };
        }
        // The page's own headings come above these.
        Tag::Heading { level, .. } => ["h4", "h5", "h6"][(*level as usize - 1).min(2)],
        Tag::Paragraph => "p",
        Tag::BlockQuote(_) => "blockquote",
        Tag::CodeBlock(_) | Tag::HtmlBlock => "pre",
        Tag::List(None) => "ul",
        Tag::Item => "li",
        Tag::Table(_) => "table",
        Tag::TableHead => "thead",
        Tag::TableRow => "tr",
        Tag::TableCell if parent.is_some_and(|parent| parent.tag == "thead") => "th",
        Tag::TableCell => "td",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "del",
        _ => "span",
    };
    element(name, vec![])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tree on one line, with each element as `tag(children)`.
    fn outline(nodes: &[PageNode]) -> String {
        let node = |node: &PageNode| match node {
            PageNode::Text(text) => text.to_string(),
            PageNode::Element(PageElement { tag, href, children, .. }) => {
                let href = href.as_ref().map(|href| format!("@{href}")).unwrap_or_default();
                format!("{tag}{href}({})", outline(children))
            }
        };
        nodes.iter().map(node).collect()
    }

    #[test]
    fn markup_stays_text_and_only_web_links_are_kept() {
        for (markdown, tree) in [
            ("# A *b* `c d`", "h4(A em(b) code(c d))"),
            ("<script>x</script>", "pre(<script>x</script>)"),
            ("a <img src=x> b", "p(a <img src=x> b)"),
            ("[a](javascript:x) [b](https://b.example)", "p(span(a) a@https://b.example/(b))"),
            ("![a](http://a.example/a.png)", "p(a@http://a.example/a.png(a))"),
            ("a&#x202E;b \u{200b}", "p(a⟨U+202E⟩b ⟨U+200B⟩)"),
            ("|a|\n|-|\n|b|", "table(thead(tr(th(a)))tr(td(b)))"),
            ("```\n\tif a:\n    b\n```", "pre(\tif a:\n    b\n)"),
            ("- [x] a\n- b", "ul(li(☑ a)li(b))"),
        ] {
            assert_eq!(outline(&parse(markdown)), tree);
        }
    }

    #[test]
    fn fuzz_all_text_is_revealed_and_each_link_leads_to_the_web() {
        fn check(nodes: &[PageNode], depth: usize) {
            // A table's head gets a row, and code an element.
            assert!(depth <= MAX_DEPTH + 2);
            for node in nodes {
                match node {
                    PageNode::Text(text) => {
                        crate::fuzz::assert_revealed(&text.replace(['\n', '\t'], ""))
                    }
                    PageNode::Element(PageElement { tag, href, children, .. }) => {
                        let is_web =
                            |it: &String| it.starts_with("http://") || it.starts_with("https://");
                        assert!(!tag.is_empty() && href.iter().all(is_web), "{tag} {href:?}");
                        check(children, depth + 1);
                    }
                }
            }
        }
        let seed = "# `a\u{202e}`\n> 1. [b](javascript:x) ![c](HTTP://c.example) &#x200b;\n\n|d|\n|-|\n|<i>|\n```\n\x1b";
        crate::fuzz::text(&[seed], |text| check(&parse(text), 0));
    }

    #[test]
    fn deep_nesting_is_flattened_and_loses_no_text() {
        let tree = outline(&parse(&format!("{} deep", ">".repeat(50_000))));
        assert_eq!(
            tree,
            format!("{}deep{}", "blockquote(".repeat(MAX_DEPTH), ")".repeat(MAX_DEPTH))
        );
    }
}
