<!-- Names the jars that UsageSums.java needs. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>metertree</groupId>
  <artifactId>kafka-streams-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <prerequisites>
    <maven>3.10</maven>
  </prerequisites>
  <properties>
    <maven.compiler.release>25</maven.compiler.release>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>4.4.0</version>
    </dependency>
    <dependency>
      <groupId>tools.jackson.core</groupId>
      <artifactId>jackson-databind</artifactId>
      <version>3.3.0</version>
    </dependency>
  </dependencies>
</project>
