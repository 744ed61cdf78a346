import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** A NameNode and a DataNode on loopback, with their files in the working folder. */
public class MiniHdfs {
    public static void main(String[] args) throws Exception {
        Configuration conf = new Configuration();
        // Small blocks and pages, so that small tests cross both.
        conf.set("dfs.blocksize", "8388608");
        conf.set("dfs.ls.limit", "100");
        conf.set("dfs.replication", "1");
        MiniDFSCluster cluster = new MiniDFSCluster.Builder(conf, new File("data").getAbsoluteFile())
                .nameNodePort(Integer.parseInt(args[0]))
                .build();
        cluster.waitActive();
        System.out.println("HDFS is ready");
        Thread.currentThread().join();
    }
}
