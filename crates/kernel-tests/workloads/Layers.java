/** Uses CPU time in main, outer and inner, until the JVM has long since compiled the last two. */
public final class Layers {
    private Layers() {}

    static long inner(long sum) {
        for (int i = 0; i < 20_000; i++) {
            sum = (sum * 31 + i) % 1_000_003;
        }
        return sum;
    }

    static long outer(long sum) {
        return inner(sum) + 1;
    }

    public static void main(String[] arguments) {
        long sum = 0;
        for (int i = 0; i < 8_000; i++) {
            sum = outer(sum);
        }
        System.out.println(sum);
    }
}
