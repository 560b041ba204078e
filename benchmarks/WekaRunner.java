import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import weka.classifiers.Classifier;
import weka.classifiers.trees.J48;
import weka.core.Instances;
import weka.core.Utils;

/**
 * Runs many Weka jobs in one JVM. Each line of input holds a training file, a test file and a classifier with its
 * options, separated by tabs. Each line of output holds the seconds taken, the leaves and nodes if the classifier is
 * J48, and every test row's class probabilities.
 */
public class WekaRunner {
    public static void main(String[] arguments) throws Exception {
        BufferedReader jobs = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
        for (String job; (job = jobs.readLine()) != null; ) {
            String[] fields = job.split("\t");
            Instances train = read(fields[0]), test = read(fields[1]);
            String[] words = Utils.splitOptions(fields[2]);
            Classifier model = Classifier.forName(words[0], Arrays.copyOfRange(words, 1, words.length));

            long start = System.nanoTime();
            model.buildClassifier(train);
            double[][] shares = new double[test.numInstances()][];
            for (int row = 0; row < shares.length; row++) {
                shares[row] = model.distributionForInstance(test.instance(row));
            }
            double seconds = (System.nanoTime() - start) / 1e9;

            double leaves = model instanceof J48 ? ((J48) model).measureNumLeaves() : 0;
            double nodes = model instanceof J48 ? ((J48) model).measureTreeSize() : 0;
            System.out.println("[" + seconds + "," + leaves + "," + nodes + "," + Arrays.deepToString(shares) + "]");
        }
    }

    private static Instances read(String path) throws Exception {
        try (Reader reader = Files.newBufferedReader(Paths.get(path))) {
            Instances table = new Instances(reader);
            table.setClassIndex(table.numAttributes() - 1);
            return table;
        }
    }
}
