<?xml version="1.0" encoding="UTF-8"?>
<!-- Lists what the applications need beyond Kafka's own jars. scripts/fetch-kafka.sh copies it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>millrace</groupId>
  <artifactId>applications</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <kafka.version>4.4.0</kafka.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.springframework.kafka</groupId>
      <artifactId>spring-kafka</artifactId>
      <version>4.2.0</version>
    </dependency>
  </dependencies>
</project>
