//! The classic MapReduce jobs. Each is one file on the public API, to be copied and changed.

mod grep;
mod inverted_index;
mod join;
mod ngrams;
mod sort;
mod stats;
mod top;
mod wordcount_zh;

plugin_api::plugin! {
    logic "grep" => grep::job(),
    logic "inverted-index" => inverted_index::job(),
    logic "join" => join::job(),
    logic "ngrams" => ngrams::job(),
    logic "sort" => sort::job(),
    logic "stats" => stats::job(),
    logic "top" => top::job(),
    logic "wordcount-zh" => wordcount_zh::job(),
    input "index-text" => inverted_index::IndexText,
    input "grep-lines" => grep::LikelyLines,
}
