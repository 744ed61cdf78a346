//! The conf keys that the client sets and the engine reads.

/// A compiled library, a crate folder or one of [`SHIPPED_PLUGINS`].
pub const PLUGIN: &str = "jar.path";
pub const LOGIC: &str = "user.logic.class";
pub const INPUT_FORMAT: &str = "input.format.class";
pub const OUTPUT_FORMAT: &str = "output.format.class";
/// A list of files, folders and globs; `-` is standard input.
pub const INPUT: &str = "input.path";
/// A file, or a folder of parts when [`REDUCERS`] is set; `-` is standard output.
pub const OUTPUT: &str = "output.path";
pub const OVERWRITE: &str = "output.overwrite";
pub const WORKER_HOST: &str = "worker.host";
pub const WORKER_PORT: &str = "worker.port";
pub const NAME: &str = "job.name";
/// A list of `PATH[#ALIAS]` side files.
pub const FILES: &str = "job.files";
/// A list of `PATH[#ALIAS]` archives, each unpacked into a folder.
pub const ARCHIVES: &str = "job.archives";
pub const REDUCERS: &str = "job.reducers";
pub const THREADS: &str = "job.threads";
pub const MEMORY: &str = "job.memory";
/// Seconds that the job may run.
pub const TIME_LIMIT: &str = "job.time.limit";
/// `true` for a Hadoop Streaming job, which has no plugin.
pub const STREAMING: &str = "job.streaming";
/// The Spark master that runs the job's tasks, as `spark-submit --master` takes it.
pub const SPARK_MASTER: &str = "job.spark.master";
/// More words for `spark-submit`, quoted as for a shell.
pub const SPARK_OPTIONS: &str = "job.spark.options";

/// Every key above. The client or the worker reads some of them, so the engine never calls these unread.
pub const CORE: &[&str] = &[
    PLUGIN,
    LOGIC,
    INPUT_FORMAT,
    OUTPUT_FORMAT,
    INPUT,
    OUTPUT,
    OVERWRITE,
    WORKER_HOST,
    WORKER_PORT,
    NAME,
    FILES,
    ARCHIVES,
    REDUCERS,
    THREADS,
    MEMORY,
    TIME_LIMIT,
    STREAMING,
    SPARK_MASTER,
    SPARK_OPTIONS,
];

/// The plugins that are linked into the task process and need no upload.
pub const SHIPPED_PLUGINS: &[&str] = &["wordcount", "examples"];

/// The path that stands for standard input or output.
pub const STANDARD_STREAM: &str = "-";
