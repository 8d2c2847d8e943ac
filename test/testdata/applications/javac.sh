# needs: javac
echo 'class Main { public static void main(String[] a) { System.out.println(System.nanoTime()); } }' >Main.java
javac Main.java
java Main
