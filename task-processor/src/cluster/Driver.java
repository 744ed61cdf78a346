import java.io.*;
import java.nio.file.Files;
import java.nio.file.attribute.FileAttribute;
import java.util.*;
import java.util.zip.*;
import org.apache.commons.io.FileUtils;
import org.apache.spark.*;
import org.apache.spark.api.java.*;
import org.apache.spark.api.java.function.PairFlatMapFunction;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.util.*;
import org.codehaus.janino.SimpleCompiler;
import scala.Tuple2;

/**
 * Runs mymr's tasks on Spark and passes their blocks through its shuffle. It knows nothing about the job.
 *
 * Each Spark installation compiles this with its own copy of Janino, which has no generics or lambdas.
 * `wire.rs` describes what is read and written here.
 */
public class Driver {
    static final int END = -1;

    public static void main(String[] args) {
        try {
            List words = new ArrayList(Arrays.asList(args).subList(5, args.length));
            run(args[0], args[1], new File(args[2]), new File(args[3]), Integer.parseInt(args[4]), words);
        } catch (Throwable error) {
            say("failed", String.valueOf(error.getMessage() == null ? error : error.getMessage()).replace('\n', '\0'));
            System.exit(1);
        }
    }

    /** `source` is this file, and `words` are the first arguments of `program`. */
    static void run(String source, String name, File program, File bundle, int reducers, List words) throws Exception {
        DataInputStream in = new DataInputStream(new BufferedInputStream(System.in));
        byte[] charter = readFrame(in);
        List inputs = new ArrayList();
        for (byte[] input = readFrame(in); input != null; input = readFrame(in)) inputs.add(input);

        SparkConf conf = new SparkConf().setAppName(name);
        // The blocks are compressed already, and Java's serializer would keep each of them in memory.
        conf.setIfMissing("spark.shuffle.compress", "false");
        conf.setIfMissing("spark.serializer", "org.apache.spark.serializer.KryoSerializer");
        conf.setIfMissing("spark.shuffle.file.buffer", "128k");
        JavaSparkContext spark = new JavaSparkContext(conf);
        spark.setLogLevel("WARN");
        spark.addJar(compile(source).toURI().toString());
        spark.addFile(program.toURI().toString());
        spark.addFile(bundle.toURI().toString());
        CollectionAccumulator results = new Results();
        spark.sc().register(results);
        Task task = new Task(program.getName(), words, bundle.getName(), spark.broadcast(charter), results);

        // One trivial task shows that the program runs on the nodes, and marks the end of start-up.
        spark.parallelize(Collections.singletonList(new byte[0]), 1).mapPartitionsToPair(task.of("check")).count();
        say("started", spark.sc().applicationId());
        JavaPairRDD blocks = inputs.isEmpty()
                ? JavaPairRDD.fromJavaRDD(spark.emptyRDD())
                : spark.parallelize(inputs, inputs.size()).mapPartitionsToPair(task.of("map"));
        if (reducers > 0) {
            blocks = blocks.partitionBy(new HashPartitioner(reducers)).values().mapPartitionsToPair(task.of("reduce"));
        }
        blocks.count();
        say("finished", "");
        spark.stop();
    }

    /** The executors need these classes in a jar. */
    static File compile(String source) throws Exception {
        Map classes = new SimpleCompiler(source).getBytecodes();
        File file = new File(source + ".jar");
        ZipOutputStream jar = new ZipOutputStream(new FileOutputStream(file));
        for (Object name : classes.keySet()) {
            jar.putNextEntry(new ZipEntry(name + ".class"));
            jar.write((byte[]) classes.get(name));
        }
        jar.close();
        return file;
    }

    static void say(String word, String text) {
        try {
            byte[] line = ("\nmymr " + word + " " + text + "\n").getBytes("UTF-8");
            System.out.write(line, 0, line.length);
            System.out.flush();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static byte[] readFrame(DataInputStream in) throws IOException {
        int length = in.readInt();
        if (length == END) return null;
        byte[] frame = new byte[length];
        in.readFully(frame);
        return frame;
    }

    /** Prints the result of each attempt that Spark accepts, and keeps none. */
    public static class Results extends CollectionAccumulator {
        public void merge(AccumulatorV2 other) {
            for (Object result : (List) other.value()) say("result", (String) result);
        }
    }

    /** Starts the program on a partition's frames. */
    public static class Task implements PairFlatMapFunction, Cloneable {
        String role;
        final String program;
        final List words;
        final String bundle;
        final Broadcast charter;
        final CollectionAccumulator results;
        /** These travel inside the task, so they are in no conf, log or command line. */
        final HashMap credentials = new HashMap();

        Task(String program, List words, String bundle, Broadcast charter, CollectionAccumulator results) {
            this.program = program;
            this.words = words;
            this.bundle = bundle;
            this.charter = charter;
            this.results = results;
            for (Object key : System.getenv().keySet()) {
                String name = (String) key;
                if (name.startsWith("AWS_") || name.equals("HADOOP_USER_NAME")) credentials.put(name, System.getenv(name));
            }
        }

        PairFlatMapFunction of(String role) throws CloneNotSupportedException {
            Task task = (Task) clone();
            task.role = role;
            return task;
        }

        public Iterator call(Object frames) throws Exception {
            File executable = new File(SparkFiles.get(program));
            executable.setExecutable(true);
            int index = TaskContext.getPartitionId();
            File folder = Files.createTempDirectory(localFolder(index).toPath(), "mymr-", new FileAttribute[0]).toFile();
            List command = new ArrayList(words);
            command.add(0, executable.getAbsolutePath());
            command.add(new File(SparkFiles.get(bundle)).getAbsolutePath());
            Collections.addAll(command, new String[] {"--node", role, "--split", "" + index});
            ProcessBuilder builder = new ProcessBuilder(command);
            builder.environment().putAll(credentials);
            Attempt attempt = new Attempt(builder.directory(folder).redirectError(new File(folder, "log")).start(), folder, results);
            TaskContext.get().addTaskCompletionListener((TaskCompletionListener) attempt);
            attempt.send((byte[]) charter.value());
            for (Iterator rest = (Iterator) frames; rest.hasNext();) attempt.send((byte[]) rest.next());
            attempt.send(null);
            return attempt;
        }

        /** One of the disks that the cluster manager gives the executor, and clears after it. */
        static File localFolder(int index) {
            for (String name : new String[] {"LOCAL_DIRS", "SPARK_EXECUTOR_DIRS", "SPARK_LOCAL_DIRS"}) {
                if (System.getenv(name) == null) continue;
                String[] folders = System.getenv(name).split("[,:]");
                return new File(folders[index % folders.length]);
            }
            return new File(SparkFiles.getRootDirectory());
        }
    }

    /** A running program, as the iterator of its blocks. */
    public static class Attempt implements Iterator, TaskCompletionListener {
        final Process process;
        final File folder;
        final CollectionAccumulator results;
        final DataOutputStream in;
        final DataInputStream out;
        Tuple2 block;
        boolean ended;

        Attempt(Process process, File folder, CollectionAccumulator results) {
            this.process = process;
            this.folder = folder;
            this.results = results;
            in = new DataOutputStream(process.getOutputStream());
            out = new DataInputStream(process.getInputStream());
        }

        void send(byte[] frame) {
            try {
                in.writeInt(frame == null ? END : frame.length);
                if (frame == null) in.close(); else in.write(frame);
            } catch (IOException error) {
                throw failure();
            }
        }

        public boolean hasNext() {
            if (block != null || ended) return block != null;
            if (TaskContext.get().isInterrupted()) throw new TaskKilledException();
            try {
                int partition = out.readInt();
                byte[] frame = readFrame(out);
                ended = partition == END;
                if (ended) results.add(new String(frame, "UTF-8")); else block = new Tuple2(Integer.valueOf(partition), frame);
                return !ended;
            } catch (IOException error) {
                throw failure();
            }
        }

        public Object next() {
            if (!hasNext()) throw new NoSuchElementException();
            Tuple2 taken = block;
            block = null;
            return taken;
        }

        public void onTaskCompletion(TaskContext context) {
            process.destroy();
            FileUtils.deleteQuietly(folder);
        }

        /** The exit status and the end of the log, which names the cause. */
        RuntimeException failure() {
            try {
                int status = process.waitFor();
                RandomAccessFile log = new RandomAccessFile(new File(folder, "log"), "r");
                byte[] tail = new byte[(int) Math.min(log.length(), 24000L)];
                log.seek(log.length() - tail.length);
                log.readFully(tail);
                log.close();
                return new RuntimeException("<mymr>exit status " + status + "\n" + new String(tail, "UTF-8") + "</mymr>");
            } catch (Exception error) {
                return new RuntimeException(error);
            }
        }
    }
}
