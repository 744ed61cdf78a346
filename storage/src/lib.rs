//! One interface to local files, S3 and HDFS.
